import Foundation
import Quipu
import XCTest

final class EmbeddingTests: XCTestCase {
    private let texts = ["hello world", "", "the end"]

    private func expectVectors(
        _ embedder: Embedder, _ options: EmbedOptions = .init(), _ name: String, line: UInt = #line
    ) async throws {
        let vectors = try await embedder.embed(texts, options: options)
        expect(vectors.count, texts.count, line: line)
        expect(Array(vectors.joined()), try numbers(in: name), line: line)
    }

    func testVectorsAreTheRustAPIs() async throws {
        let model = try await load("embedding.gguf")
        let embedder = try await Embedder(model: model, options: .init(threads: 1))
        expect(embedder.info.queryPrefix, "Q:")
        try await expectVectors(embedder, .init(), "default.vectors")
        try await expectVectors(embedder, .init(prefix: .document), "document.vectors")
        try await expectVectors(embedder, .init(prefix: .custom("D:")), "document.vectors")
        try await expectVectors(
            embedder, .init(prefix: .query, dimensions: 5, normalizes: false), "short-query.vectors"
        )
        expect(
            try await embedder.embed(tokens: [embedder.tokenize(awkwardText)]),
            [try await embedder.embed(awkwardText)])
        expect(try await embedder.embed([]), [])

        try await embedder.setAdapters(
            [Adapter(contentsOf: file("a.gguf"), for: model)], scales: [3])
        try await expectVectors(embedder, .init(), "a.vectors")
        try await expectVectors(
            Embedder(model: model, options: .init(pooling: .last)), .init(), "last.vectors")
    }

    func testProgressIsHeardAndCancellingTheTaskStopsTheCall() async throws {
        let embedder = try await Embedder(model: load("embedding.gguf"))
        let (heard, cancelled) = (DispatchSemaphore(value: 0), DispatchSemaphore(value: 0))
        let task = Task { [texts] in
            try await embedder.embed(texts) { fraction in
                XCTAssertEqual(fraction, 0)
                heard.signal()
                cancelled.wait()
            }
        }
        DispatchQueue.global().async {
            heard.wait()
            task.cancel()
            cancelled.signal()
        }
        await expectCancelled(task)
    }

    func testLimits() async throws {
        let embedder = try await Embedder(
            model: load("embedding.gguf"), options: .init(tokenLimit: 16))
        let long = Array(repeating: "é 𠮷", count: 40).joined(separator: " ")
        await expectError(.contextFull) { try await embedder.embed(long) }
        for dimensions in [-1, .max] {
            await expectError(.invalidArgument) {
                try await embedder.embed("a", options: .init(dimensions: dimensions))
            }
        }
        let cut = try await embedder.embed(long, options: .init(truncates: true))
        expect(cut.count, embedder.info.vectorLength)
        let passages = try await embedder.split(long)
        expect(passages.joined(separator: " "), long)
        expect(try await embedder.embed(passages.map(String.init)).count, passages.count)
    }

    func testPassagesMayEndInsideACharacter() async throws {
        let family = "👩‍👩‍👧"
        let passages = try await load().split(family, maxTokens: 7)
        XCTAssertGreaterThan(passages.count, 1)
        expect(passages.flatMap(\.utf8), Array(family.utf8))
    }
}
