internal import CQuipu

extension Embedder {
    /// How the states of a text's tokens become one vector.
    public struct Pooling: RawRepresentable, Hashable, Sendable {
        public let rawValue: UInt32
        public init(rawValue: UInt32) { self.rawValue = rawValue }

        public static let mean = Self(rawValue: UInt32(QUIPU_POOLING_MEAN))
        public static let first = Self(rawValue: UInt32(QUIPU_POOLING_FIRST))
        public static let last = Self(rawValue: UInt32(QUIPU_POOLING_LAST))
    }

    /// In every option, `nil` leaves the choice to the library.
    public struct Options: Sendable {
        /// A model that was made for generating needs one.
        public var pooling: Pooling?
        /// The most tokens in a text.
        public var tokenLimit: Int?
        public var threads: Int?
        public var gpu: GPUOptions?
        /// The tokens that are packed into one pass.
        public var batchLength: Int?
        public var team: Team?
        public var instructionSet: String?

        public init(
            pooling: Pooling? = nil, tokenLimit: Int? = nil, threads: Int? = nil,
            gpu: GPUOptions? = nil
        ) {
            self.pooling = pooling
            self.tokenLimit = tokenLimit
            self.threads = threads
            self.gpu = gpu
        }

        func raw(in arena: Arena) throws -> UnsafePointer<quipu_embedder_options> {
            var raw = defaults(quipu_embedder_options(), quipu_embedder_options_init)
            raw.pooling = pooling?.rawValue ?? 0
            raw.token_limit = try unsigned(tokenLimit ?? 0, "tokenLimit")
            raw.threads = try unsigned(threads ?? 0, "threads")
            raw.gpu = try gpu?.raw(in: arena)
            raw.batch_len = try unsigned(batchLength ?? 0, "batchLength")
            raw.team = team?.handle.pointer
            (raw.isa, raw.isa_len) = arena.text(instructionSet)
            return arena.pointer(to: raw)
        }
    }
}

/// Options for one call of `Embedder.embed`.
public struct EmbedOptions: Sendable {
    /// What goes before each text. Many models tell queries from documents by it.
    public enum Prefix: Hashable, Sendable {
        case query
        case document
        case custom(String)
    }

    public var prefix: Prefix?
    /// Keeps only this many of each vector's first numbers.
    public var dimensions: Int?
    /// Scales each vector to length 1.
    public var normalizes: Bool
    /// Cuts a text that is past the token limit, which is otherwise an error.
    public var truncates: Bool

    public init(
        prefix: Prefix? = nil, dimensions: Int? = nil, normalizes: Bool = true,
        truncates: Bool = false
    ) {
        self.prefix = prefix
        self.dimensions = dimensions
        self.normalizes = normalizes
        self.truncates = truncates
    }

    func raw(
        in arena: Arena, progress: quipu_progress_callback? = nil,
        userData: UnsafeMutableRawPointer? = nil
    ) throws -> UnsafePointer<quipu_embed_options> {
        var raw = defaults(quipu_embed_options(), quipu_embed_options_init)
        (raw.progress, raw.progress_user_data) = (progress, userData)
        switch prefix {
        case nil: break
        case .query: raw.prefix = quipu_prefix(QUIPU_PREFIX_QUERY)
        case .document: raw.prefix = quipu_prefix(QUIPU_PREFIX_DOCUMENT)
        case .custom(let text):
            raw.prefix = quipu_prefix(QUIPU_PREFIX_CUSTOM)
            (raw.custom_prefix, raw.custom_prefix_len) = arena.text(text)
        }
        raw.dimensions = try unsigned(dimensions ?? 0, "dimensions")
        raw.normalize = quipu_bool(normalizes)
        raw.truncate = quipu_bool(truncates)
        return arena.pointer(to: raw)
    }
}
