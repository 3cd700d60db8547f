internal import CQuipu
import Foundation

/// A model's weights, vocabulary and metadata. It never changes.
public final class Model: Sendable {
    public struct Options: Sendable {
        /// Reads only the header, which is enough to tokenize and to plan memory.
        public var headerOnly: Bool
        /// Reads only the metadata and the vocabulary.
        public var vocabularyOnly = false
        /// Otherwise the file is copied into memory.
        public var mapsFile = true
        /// Keeps the weights in RAM, if the system allows it.
        public var locksMemory = false
        /// How a BPE vocabulary splits text, for a file that does not say.
        public var preTokenizer: String?

        public init(headerOnly: Bool = false) { self.headerOnly = headerOnly }
    }

    public struct Info: Sendable {
        public let architecture: String
        public let vocabularySize: Int
        public let trainedContextLength: Int
        public let embeddingLength: Int
        public let layerCount: Int
        public let parameterCount: Int
        public let weightBytes: Int
        public let startToken: Token?
        public let endToken: Token?
        public let canGenerate: Bool
        /// A model that names one was made for embedding.
        public let pooling: Embedder.Pooling?
        let metadataCount: Int
    }

    /// Hears the fraction that is done, on a background thread.
    public typealias ProgressHandler = @Sendable (Float) -> Void

    public let info: Info
    let handle: Handle

    public convenience init(
        contentsOf url: URL, options: Options = Options(), progress: ProgressHandler? = nil
    ) async throws {
        try await self.init(from: .file(url), options: options, progress: progress)
    }

    public init(
        from source: Source, options: Options = Options(), progress: ProgressHandler? = nil
    ) async throws {
        let handle = try await Self.reporting(to: progress) { callback, userData in
            try Handle(free: quipu_model_free) { arena, model, error in
                var raw = options.raw(in: arena)
                (raw.progress, raw.progress_user_data) = (callback, userData)
                return try source.load(
                    path: { quipu_model_load($0, $1, &raw, model, error) },
                    descriptors: { quipu_model_load_descriptors($0, $1, &raw, model, error) },
                    memory: { quipu_model_load_memory($0, $1, &raw, model, error) })
            }
        }
        self.handle = handle
        info = Info(try filled(.init()) { quipu_model_get_info(handle.pointer, $0, $1, $2) })
    }

    /// Brings the weights in from the disk, so that the first reply does not wait for them.
    public func warmUp(progress: ProgressHandler? = nil) async throws {
        try await Self.reporting(to: progress) { [handle] callback, userData in
            try check { quipu_model_warm_up(handle.pointer, callback, userData, $0) }
        }
    }

    /// A hash that stands for the model's contents, wherever they were loaded from.
    public func identity() async throws -> Data {
        try await readIdentity { [handle] in quipu_model_get_identity(handle.pointer, $0, $1) }
    }

    static func reporting<Value: Sendable>(
        to progress: ProgressHandler?, on worker: Worker = Worker(),
        _ body: @escaping @Sendable (quipu_progress_callback, UnsafeMutableRawPointer) throws ->
            Value
    ) async throws -> Value {
        try await worker.runCancellable { cancellation in
            let goesOn = Box { (fraction: Float) -> Bool in
                progress?(fraction)
                return !cancellation.isRequested
            }
            return try withExtendedLifetime(goesOn) {
                try body({ quipu_bool(Box<(Float) -> Bool>.value(at: $0)($1)) }, goesOn.address)
            }
        }
    }
}

func readIdentity(
    _ call: @escaping @Sendable (Out<UInt8>, ErrorSlot) -> quipu_status
) async throws -> Data {
    try await Worker().run {
        var bytes = [UInt8](repeating: 0, count: Int(QUIPU_IDENTITY_LEN))
        try check { call(&bytes, $0) }
        return Data(bytes)
    }
}

extension Model.Options {
    fileprivate func raw(in arena: Arena) -> quipu_model_options {
        var raw = defaults(quipu_model_options(), quipu_model_options_init)
        raw.header_only = quipu_bool(headerOnly)
        raw.vocab_only = quipu_bool(vocabularyOnly)
        raw.no_mmap = quipu_bool(!mapsFile)
        raw.mlock = quipu_bool(locksMemory)
        (raw.pre_tokenizer, raw.pre_tokenizer_len) = arena.text(preTokenizer)
        return raw
    }
}

extension Model.Info {
    fileprivate init(_ raw: quipu_model_info) {
        architecture = String(raw.architecture, raw.architecture_len)
        vocabularySize = raw.vocab_size
        trainedContextLength = raw.trained_context_len
        embeddingLength = raw.embedding_len
        layerCount = raw.layer_count
        parameterCount = Int(clamping: raw.parameter_count)
        weightBytes = Int(clamping: raw.weight_bytes)
        startToken = raw.bos_token == QUIPU_TOKEN_NONE ? nil : raw.bos_token
        endToken = raw.eos_token == QUIPU_TOKEN_NONE ? nil : raw.eos_token
        canGenerate = raw.can_generate != 0
        pooling = raw.pooling == QUIPU_POOLING_UNSPECIFIED ? nil : .init(rawValue: raw.pooling)
        metadataCount = raw.metadata_count
    }
}
