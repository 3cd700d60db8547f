import Foundation
import Quipu
import XCTest

final class TokenTests: XCTestCase {
    private func makeSampler(_ model: Model) throws -> Sampler {
        var options = SamplingOptions(
            temperature: 1.5, topK: 30, topP: 0.9, minP: 0.2, seed: 0x1234_5678_9abc_def0)
        options.choice = 2
        return try Sampler(model: model, options: options)
    }

    func testTextComesBackTokenByToken() async throws {
        let model = try await load()
        let tokens = try model.tokenize(awkwardText, addSpecial: false)
        let detokenizer = try Detokenizer(model: model)
        let pieces = try tokens.map { try detokenizer.add([$0]) }
        XCTAssert(pieces.contains(""))
        expect(Array(pieces.joined().utf8), Array(awkwardText.utf8))
        expect(try model.detokenize([tokens[0]]), "\u{FFFD}")
        expect(
            try model.tokenize("hello world"), [try XCTUnwrap(model.info.startToken)] + helloWorld)
        expect(try model.bytes(of: 268), Array(" world".utf8))
        XCTAssert(model.endsGeneration(try XCTUnwrap(model.info.endToken)))
    }

    func testPromptMayBeFarLongerThanItsMessages() async throws {
        let template = String(repeating: "z", count: 500) + "{{ messages[0].content }}"
        let tokens = try await load().tokenize(
            [Message(role: .user, content: "a")], template: template)
        XCTAssertGreaterThan(tokens.count, 500)
    }

    func testSamplingGivesTheRustAPIsTokens() async throws {
        let context = try await makeContext()
        let sampler = try makeSampler(context.model)
        try await context.decode(helloWorld)
        for _ in 0..<40 { try await context.decode([sampler.sample(from: context)]) }
        expect(try await context.tokens(), helloWorld + (try numbers(in: "reply.tokens")))
    }

    func testRequestGivesThoseTokensWithTheirProbabilities() async throws {
        let context = try await makeContext()
        var options = RequestOptions(maxTokens: 40, sampler: try makeSampler(context.model))
        options.ignoresEnd = true
        options.topLogProbabilities = 3
        var (tokens, probabilities) = ([Token](), [LogProbability]())
        for try await case .text(let chunk) in try context.submit(helloWorld, options: options) {
            tokens += chunk.tokens
            probabilities += chunk.logProbabilities
        }
        expect(tokens, try numbers(in: "reply.tokens"))
        expect(probabilities.map(\.top.count), Array(repeating: 3, count: 40))
        let logits: [Float] = try numbers(in: "default.logits")
        expect(probabilities[0], try LogProbability(of: tokens[0], in: logits, topCount: 3))
    }

    func testBiasAndConstraints() async throws {
        let model = try await load()
        let logits: [Float] = try numbers(in: "default.logits")
        var options = SamplingOptions(temperature: 0)
        options.logitBias = [70: 1000]
        options.repeatLastN = .max
        options.dryBreakers = []
        let sampler = try Sampler(model: model, options: options)
        try sampler.setHistory(helloWorld)
        expect(try sampler.sample(logits: logits), 70)

        for constraint in [
            try await Constraint(choices: ["q"], for: model),
            try await Constraint(.regex("q"), for: model),
            try await Constraint(.gbnf(#"root ::= "q""#), for: model),
        ] {
            try sampler.constrain(to: constraint)
            await expectError(.invalidArgument) { try sampler.accept(helloWorld[0]) }
            expect(try model.detokenize([sampler.sample(logits: logits)]), "q")
            XCTAssert(try sampler.info().mustEnd)
            try sampler.reset()
            XCTAssertFalse(try sampler.info().isComplete)
        }
    }

    func testSequences() async throws {
        let context = try await makeContext()
        try await context.decode([helloWorld[0]])
        let (fork, fresh) = (try await context.fork(), try await context.newSequence())
        try await context.decode(sequences: [fork: [helloWorld[1]], fresh: helloWorld])
        for sequence in [fork, fresh] {
            try await context.select(sequence)
            expect(try await context.selectedSequence(), sequence)
            expect(try await context.logits(), try numbers(in: "default.logits"))
        }
        try await context.remove(.first)
        await expectError(.invalidArgument) { try await context.select(.first) }

        try await context.truncate(to: 1)
        try await context.decode(Array(1...99), logitsRows: 2)
        expect(try await context.logits().count, 2 * context.model.info.vocabularySize)
        let dropped = try await context.shift(keeping: 1, dropping: 10)
        XCTAssertGreaterThanOrEqual(dropped, 10)
        expect(try await context.tokenCount(), 100 - dropped)
    }

    func testSavedSequence() async throws {
        let context = try await makeContext()
        let logits = try await logitsAfterHelloWorld(context)
        let url = try makeFolder().appending(path: "sequence.state")
        try await context.save(to: url)
        let data = try await context.savedData()

        let other = try await makeContext()
        try await other.restore(from: url)
        expect(try await other.logits(), logits)
        try await other.clear()
        try await other.restore(from: data)
        expect(try await other.tokens(), helloWorld)
        await expectError(.truncated) { try await other.restore(from: data.dropLast(9)) }
    }

    func testCancellingTheTaskInterruptsAPausedDecode() async throws {
        let context = try await makeContext()
        context.pause()
        for round in 0..<30 {
            let task = Task { try await context.decode(helloWorld) }
            try await Task.sleep(for: .microseconds(20 * round))
            task.cancel()
            await expectCancelled(task)
        }
        context.resume()
        expect(try await logitsAfterHelloWorld(context), try numbers(in: "default.logits"))
    }
}
