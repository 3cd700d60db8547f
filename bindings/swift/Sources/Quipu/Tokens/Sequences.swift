// The token level, which acts on the selected sequence. While replies run, what computes is `busy`.
internal import CQuipu
import Foundation

extension Context {
    /// Names one list of tokens in a context.
    public struct SequenceID: Hashable, Sendable {
        fileprivate let number: quipu_sequence

        /// The one that a new context has, and has selected.
        public static let first = Self(number: quipu_sequence(QUIPU_SEQUENCE_FIRST))
    }

    /// Appends tokens, and computes logits for the last `logitsRows` of them. Cancelling the task is
    /// as `cancel()`.
    public func decode(_ tokens: [Token], logitsRows: Int = 1) async throws {
        try await compute { context in
            var raw = defaults(quipu_decode_options(), quipu_decode_options_init)
            raw.logits_rows = try unsigned(logitsRows, "logitsRows")
            try check { quipu_decode(context, tokens, tokens.count, &raw, $0) }
        }
    }

    /// Appends tokens to several sequences, which are computed together.
    public func decode(sequences: [SequenceID: [Token]]) async throws {
        let batch = sequences.sorted { $0.key.number < $1.key.number }
        try await compute { context in
            try Arena.check { arena, error in
                quipu_decode_many(
                    context, batch.map(\.key.number), arena.tokenLists(batch.map(\.value)),
                    batch.map(\.value.count), batch.count, nil, error)
            }
        }
    }

    /// The last decode's logits, in one row of `vocabularySize` for each token that got one.
    public func logits() async throws -> [Float] {
        try await run { context in
            var count = 0
            let logits = try result(nil) { quipu_context_get_logits(context, $0, &count, $1) }
            return Array(copying: logits, count)
        }
    }

    public func tokens() async throws -> [Token] {
        try await run { context in
            var count = 0
            let tokens = try result(nil) { quipu_context_get_tokens(context, $0, &count, $1) }
            return Array(copying: tokens, count)
        }
    }

    public func tokenCount() async throws -> Int {
        try await run { context in try result(0) { quipu_context_get_token_count(context, $0, $1) }
        }
    }

    /// Keeps the first `count` tokens.
    public func truncate(to count: Int) async throws {
        try await call { quipu_context_truncate($0, try unsigned(count, "count"), $1) }
    }

    public func clear() async throws {
        try await call { quipu_context_clear($0, $1) }
    }

    /// Drops at least `dropping` tokens after the first `keeping`, and tells how many went.
    @discardableResult
    public func shift(keeping: Int, dropping: Int) async throws -> Int {
        try await run { context in
            try result(0) {
                quipu_context_shift(
                    context, try unsigned(keeping, "keeping"), try unsigned(dropping, "dropping"),
                    $0, $1)
            }
        }
    }

    /// Adds an empty sequence, and does not select it.
    public func newSequence() async throws -> SequenceID {
        try await sequence { quipu_context_new_sequence($0, $1, $2) }
    }

    /// Adds a copy of the selected sequence, and does not select it.
    public func fork() async throws -> SequenceID {
        try await sequence { quipu_context_fork($0, $1, $2) }
    }

    public func selectedSequence() async throws -> SequenceID {
        try await sequence { quipu_context_get_selected($0, $1, $2) }
    }

    public func select(_ sequence: SequenceID) async throws {
        try await call { quipu_context_select($0, sequence.number, $1) }
    }

    /// Forgets a sequence, which must not be the selected one.
    public func remove(_ sequence: SequenceID) async throws {
        try await call { quipu_context_remove_sequence($0, sequence.number, $1) }
    }

    /// Writes the sequence and its cache to a file, which takes its name only when it is whole.
    public func save(to url: URL) async throws {
        let path = try url.filePath()
        try await call { quipu_context_save($0, path, path.utf8.count, $1) }
    }

    /// What `save(to:)` would write.
    public func savedData() async throws -> Data {
        try await run { context in try buffer { quipu_context_save_memory(context, $1, $2) } }
    }

    /// Replaces the sequence with a saved one, which goes on with the same logits.
    public func restore(from url: URL) async throws {
        let path = try url.filePath()
        try await compute { context in
            try check { quipu_context_restore(context, path, path.utf8.count, $0) }
        }
    }

    public func restore(from data: Data) async throws {
        try await compute { context in
            try data.withUnsafeBytes { (bytes: UnsafeRawBufferPointer) in
                try check {
                    quipu_context_restore_memory(context, bytes.baseAddress, bytes.count, $0)
                }
            }
        }
    }

    private func sequence(
        _ call: @escaping @Sendable (OpaquePointer, Out<quipu_sequence>, ErrorSlot) -> quipu_status
    ) async throws -> SequenceID {
        try await run { context in SequenceID(number: try result(0) { call(context, $0, $1) }) }
    }
}
