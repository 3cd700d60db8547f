internal import CQuipu
import Foundation

/// A LoRA adapter, which any of one model's contexts and embedders may apply.
public final class Adapter: Sendable {
    let handle: Handle

    public convenience init(contentsOf url: URL, for model: Model) async throws {
        try await self.init(from: .file(url), for: model)
    }

    public init(from source: Source, for model: Model) async throws {
        handle = try await Worker().runCancellable { _ in
            try Handle(free: quipu_adapter_free) { _, adapter, error in
                let model = model.handle.pointer
                return try source.load(
                    path: { quipu_adapter_load(model, $0, $1, nil, adapter, error) },
                    descriptors: {
                        quipu_adapter_load_descriptors(model, $0, $1, nil, adapter, error)
                    },
                    memory: { quipu_adapter_load_memory(model, $0, $1, nil, adapter, error) })
            }
        }
    }

    /// A hash that stands for the adapter's contents.
    public func identity() async throws -> Data {
        try await readIdentity { [handle] in quipu_adapter_get_identity(handle.pointer, $0, $1) }
    }
}

extension [Adapter] {
    var pointers: [OpaquePointer?] { map(\.handle.pointer) }

    /// Checks that there is one scale for each adapter, since the library cannot.
    func matching(_ scales: [Float]?) throws -> [Float] {
        guard let scales else { return map { _ in 1 } }
        guard scales.count == count else {
            throw QuipuError.invalid("there are \(scales.count) scales for \(count) adapters")
        }
        return scales
    }
}
