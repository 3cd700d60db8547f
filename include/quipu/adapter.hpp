// LoRA adapters.
#ifndef QUIPU_ADAPTER_HPP
#define QUIPU_ADAPTER_HPP

#include "model.hpp"

namespace quipu {

/// Low-rank changes to one model's weights, which any of its contexts and embedders may apply.
class Adapter : public detail::Handle<quipu_adapter, quipu_adapter_free> {
public:
    using Handle::Handle;

    static Result<Adapter> load(const Model &model, const Path &path) {
        return detail::make<Adapter>(quipu_adapter_load, model, path.data(), path.size(), nullptr);
    }
    static Result<Adapter> load_descriptors(const Model &model, Span<FilePart> parts) {
        const auto files = detail::native_parts(parts);
        return detail::make<Adapter>(quipu_adapter_load_descriptors, model, files.data(),
                                     files.size(), nullptr);
    }
    static Result<Adapter> load_memory(const Model &model, Span<MemoryPart> parts) {
        return detail::lend(parts, [&](const auto &lent) {
            return detail::make<Adapter>(quipu_adapter_load_memory, model, lent.data(), lent.size(),
                                         nullptr);
        });
    }

    Result<Identity> identity() const { return detail::identity_of(quipu_adapter_get_identity, *this); }
};

/// Refers to an adapter, as in `context.set_adapters({style, {domain, 0.5f}})`.
struct ScaledAdapter {
    ScaledAdapter(const Adapter &which, float by = 1) noexcept : adapter(&which), scale(by) {}
    const Adapter *adapter;
    float scale;
};

namespace detail {

struct NativeAdapters : Argument {
    explicit NativeAdapters(Span<ScaledAdapter> adapters) {
        for (const ScaledAdapter &scaled : adapters) {
            handles.push_back(scaled.adapter ? scaled.adapter->native_handle() : nullptr);
            scales.push_back(scaled.scale);
        }
    }
    explicit operator bool() const noexcept {
        return std::find(handles.begin(), handles.end(), nullptr) == handles.end();
    }
    const quipu_adapter *const *native_handle() const noexcept { return handles.data(); }

    std::vector<const quipu_adapter *> handles;
    std::vector<float> scales;
};

} // namespace detail
} // namespace quipu

#endif
