internal import CQuipu

/// An index in a model's vocabulary.
public typealias Token = UInt32

extension Model {
    /// - Parameters:
    ///   - addSpecial: Adds the start and end tokens, if the model asks for them.
    ///   - parseSpecial: Reads text such as "<|im_end|>" as a token. Leave it off for users' text.
    public func tokenize(
        _ text: String, addSpecial: Bool = true, parseSpecial: Bool = false
    ) throws -> [Token] {
        var raw = defaults(quipu_tokenize_options(), quipu_tokenize_options_init)
        raw.add_special = quipu_bool(addSpecial)
        raw.parse_special = quipu_bool(parseSpecial)
        return try array(of: 0, guess: text.utf8.count + 2) {
            quipu_tokenize(handle.pointer, text, text.utf8.count, &raw, $0, $1, $2, $3)
        }
    }

    /// The prompt for the assistant's next turn, laid out by a template or else the model's own.
    public func tokenize(_ messages: [Message], template: String? = nil) throws -> [Token] {
        try Arena.with { arena in
            var raw = defaults(quipu_template_options(), quipu_template_options_init)
            (raw.source, raw.source_len) = arena.text(template)
            let turns = messages.map { $0.raw(in: arena) }
            return try array(of: 0, guess: turns.reduce(64) { $0 + $1.content_len }) {
                quipu_tokenize_messages(handle.pointer, turns, turns.count, &raw, $0, $1, $2, $3)
            }
        }
    }

    /// The whole text that these tokens stand for. For a stream, use a `Detokenizer`.
    public func detokenize(_ tokens: [Token], showSpecial: Bool = false) throws -> String {
        let detokenizer = try Detokenizer(model: self, showSpecial: showSpecial, wholeText: true)
        return try detokenizer.add(tokens) + detokenizer.finish()
    }

    /// The bytes that one token stands for, which may be part of a scalar.
    public func bytes(of token: Token) throws -> [UInt8] {
        var count = 0
        return try withExtendedLifetime(handle) {
            let start = try result(nil) {
                quipu_token_get_bytes(handle.pointer, token, $0, &count, $1)
            }
            return Array(UnsafeBufferPointer(start: start, count: count))
        }
    }

    public func endsGeneration(_ token: Token) -> Bool {
        quipu_token_ends_generation(handle.pointer, token) != 0
    }
}

/// Turns a stream of tokens into whole Unicode scalars. It belongs to one task at a time.
public final class Detokenizer {
    private let handle: Handle

    /// - Parameters:
    ///   - showSpecial: Spells out special tokens, which otherwise give no text.
    ///   - wholeText: Drops the space that some vocabularies put before a text's first word.
    public init(model: Model, showSpecial: Bool = false, wholeText: Bool = false) throws {
        var raw = defaults(quipu_detokenizer_options(), quipu_detokenizer_options_init)
        raw.show_special = quipu_bool(showSpecial)
        raw.whole_text = quipu_bool(wholeText)
        handle = try Handle(free: quipu_detokenizer_free) {
            quipu_detokenizer_create(model.handle.pointer, &raw, $1, $2)
        }
    }

    /// Gives the text that these tokens complete, which may be none.
    public func add(_ tokens: [Token]) throws -> String {
        var count = 0
        let text = try result(nil) {
            quipu_detokenize(handle.pointer, tokens, tokens.count, $0, &count, $1)
        }
        return String(text, count)
    }

    /// Starts a new stream. Gives U+FFFD if the last one ended inside a scalar.
    public func finish() throws -> String {
        var count = 0
        let text = try result(nil) { quipu_detokenizer_finish(handle.pointer, $0, &count, $1) }
        return String(text, count)
    }
}

@available(*, unavailable)
extension Detokenizer: Sendable {}
