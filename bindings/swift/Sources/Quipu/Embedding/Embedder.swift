internal import CQuipu

/// Turns texts into vectors. Calls take turns, and cancelling a task stops its call.
public final class Embedder: Sendable {
    public struct Info: Sendable {
        public let pooling: Pooling
        public let vectorLength: Int
        /// The most tokens in a text, counting its prefix and special tokens.
        public let tokenLimit: Int
        public let batchLength: Int
        public let threads: Int
        public let instructionSet: String
        public let queryPrefix: String
        public let documentPrefix: String
    }

    public let info: Info
    let handle: Handle
    let worker = Worker()

    public init(model: Model, options: Options = Options()) async throws {
        let handle = try await Worker().runCancellable { _ in
            try Handle(free: quipu_embedder_free) {
                quipu_embedder_create(model.handle.pointer, try options.raw(in: $0), $1, $2)
            }
        }
        let raw = try filled(.init()) { quipu_embedder_get_info(handle.pointer, $0, $1, $2) }
        self.handle = handle
        info = Info(
            pooling: Pooling(rawValue: raw.pooling), vectorLength: raw.vector_len,
            tokenLimit: raw.token_limit, batchLength: raw.batch_len, threads: Int(raw.threads),
            instructionSet: String(raw.isa, raw.isa_len),
            queryPrefix: String(raw.query_prefix, raw.query_prefix_len),
            documentPrefix: String(raw.document_prefix, raw.document_prefix_len))
    }

    public func embed(_ text: String, options: EmbedOptions = .init()) async throws -> [Float] {
        try await embed([text], options: options)[0]
    }

    /// Gives one vector for each text. The library does the batching.
    public func embed(
        _ texts: [String], options: EmbedOptions = .init(), progress: Model.ProgressHandler? = nil
    ) async throws -> [[Float]] {
        try await vectors(count: texts.count, options, progress) {
            [handle] arena, raw, vectors, capacity, error in
            let (starts, counts, count) = arena.texts(texts)
            return quipu_embed(
                handle.pointer, starts, counts, count, raw, vectors, capacity, nil, error)
        }
    }

    /// As `embed`, for texts as `tokenize` gives them.
    public func embed(
        tokens: [[Token]], options: EmbedOptions = .init(), progress: Model.ProgressHandler? = nil
    ) async throws -> [[Float]] {
        try await vectors(count: tokens.count, options, progress) {
            [handle] arena, raw, vectors, capacity, error in
            quipu_embed_tokens(
                handle.pointer, arena.tokenLists(tokens), tokens.map(\.count), tokens.count, raw,
                vectors, capacity, nil, error)
        }
    }

    /// The tokens that `embed` would compute for a text.
    public func tokenize(_ text: String, options: EmbedOptions = .init()) async throws -> [Token] {
        try await worker.run { [handle] in
            try Arena.with { arena in
                let raw = try options.raw(in: arena)
                return try array(of: 0, guess: text.utf8.count + 16) {
                    quipu_embedder_tokenize(
                        handle.pointer, text, text.utf8.count, raw, $0, $1, $2, $3)
                }
            }
        }
    }

    /// Replaces the adapters. Without `scales`, each has a scale of 1.
    public func setAdapters(_ adapters: [Adapter], scales: [Float]? = nil) async throws {
        let scales = try adapters.matching(scales)
        try await worker.run { [handle] in
            try check {
                quipu_embedder_set_adapters(
                    handle.pointer, adapters.pointers, scales, adapters.count, $0)
            }
        }
    }

    private typealias Embed = @Sendable (
        Arena, UnsafePointer<quipu_embed_options>, Out<Float>, Int, ErrorSlot
    ) -> quipu_status

    private func vectors(
        count: Int, _ options: EmbedOptions, _ progress: Model.ProgressHandler?,
        _ embed: @escaping Embed
    ) async throws -> [[Float]] {
        // The library refuses more dimensions than there are, and takes 0 for all.
        let length =
            options.dimensions.flatMap { $0 > 0 ? min($0, info.vectorLength) : nil }
            ?? info.vectorLength
        return try await Model.reporting(to: progress, on: worker) { callback, userData in
            var numbers = [Float](repeating: 0, count: count * length)
            try Arena.check { arena, error in
                let raw = try options.raw(in: arena, progress: callback, userData: userData)
                return embed(arena, raw, &numbers, count * length, error)
            }
            return (0..<count).map { Array(numbers[$0 * length..<($0 + 1) * length]) }
        }
    }
}
