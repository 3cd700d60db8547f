// Turning texts into vectors, and cutting long ones into passages.
#ifndef QUIPU_EMBEDDER_HPP
#define QUIPU_EMBEDDER_HPP

#include "adapter.hpp"
#include "gpu.hpp"
#include "team.hpp"

namespace quipu {

/// As quipu_embedder_options. In every field, 0 or empty asks for the default.
struct EmbedderOptions {
    Pooling pooling = Pooling::unspecified;
    std::size_t token_limit = 0;
    std::size_t batch_len = 0;
    std::uint32_t threads = 0;
    std::string isa{};
    /// It need last only until the embedder is made.
    const Team *team = nullptr;
    GpuOptions gpu{};
};

struct EmbedderInfo {
    Pooling pooling;
    std::size_t vector_len, token_limit, batch_len;
    std::uint32_t threads;
    std::string isa, query_prefix, document_prefix;
};

/// What goes before each text. Many models tell queries from documents by it.
enum class Prefix : quipu_prefix {
    none = QUIPU_PREFIX_NONE,
    query = QUIPU_PREFIX_QUERY,
    document = QUIPU_PREFIX_DOCUMENT,
    custom = QUIPU_PREFIX_CUSTOM,
};

struct EmbedOptions {
    Prefix prefix = Prefix::none;
    /// Only for Prefix::custom.
    std::string custom_prefix{};
    /// Keeps only this many of each vector's first floats. 0 keeps all.
    std::size_t dimensions = 0;
    bool normalize = true;
    /// Cuts a text that is past the token limit, which is otherwise an error.
    bool truncate = false;
    ProgressCallback progress{};
};

struct Embeddings {
    std::size_t vector_len;
    /// Every vector, one after another.
    std::vector<float> values;
    /// For each text, how many tokens were computed.
    std::vector<std::size_t> token_counts;

    std::size_t size() const noexcept { return token_counts.size(); }
    Span<float> operator[](std::size_t index) const noexcept {
        return {values.data() + index * vector_len, vector_len};
    }
};

struct SplitOptions {
    /// 0 is as many as fit.
    std::size_t max_tokens = 0;
    std::size_t overlap_tokens = 0;
};

/// A range of bytes, as std::string::substr takes it.
struct Passage {
    std::size_t offset, size;
};

namespace detail {

class NativeEmbedderOptions : public Options<quipu_embedder_options> {
public:
    explicit NativeEmbedderOptions(const EmbedderOptions &options)
        : Options(quipu_embedder_options_init), gpu_(options.gpu) {
        c.pooling = to_c(options.pooling);
        c.token_limit = options.token_limit;
        c.batch_len = options.batch_len;
        c.threads = options.threads;
        set_text(c.isa, c.isa_len, options.isa);
        c.team = borrow(options.team);
        c.gpu = gpu_.native_handle();
    }

private:
    NativeGpuOptions gpu_;
};

struct NativeEmbedOptions : Options<quipu_embed_options> {
    explicit NativeEmbedOptions(const EmbedOptions &options) : Options(quipu_embed_options_init) {
        c.prefix = to_c(options.prefix);
        set_text(c.custom_prefix, c.custom_prefix_len, options.custom_prefix);
        c.dimensions = options.dimensions;
        c.normalize = options.normalize;
        c.truncate = options.truncate;
        c.progress = forwarder(options.progress);
        c.progress_user_data = const_cast<ProgressCallback *>(&options.progress);
    }
};

struct NativeSplitOptions : Options<quipu_split_options> {
    explicit NativeSplitOptions(const SplitOptions &options) : Options(quipu_split_options_init) {
        c.max_tokens = options.max_tokens;
        c.overlap_tokens = options.overlap_tokens;
    }
};

/// As `collect`, for a function that writes starts and ends.
template <class Function, class... Arguments>
Result<std::vector<Passage>> collect_passages(std::size_t text_len, Function function,
                                              const Arguments &...arguments) {
    std::vector<std::size_t> starts, ends;
    std::size_t count = text_len / 64 + 1;
    const auto attempt = [&] {
        starts.resize(count);
        ends.resize(count);
        return detail::call(function, arguments..., starts.data(), ends.data(), ends.size(),
                            &count);
    };
    auto done = attempt();
    if (done.error().status == StatusCode::buffer_too_small) done = attempt();
    if (!done) return done.error();
    std::vector<Passage> passages(count);
    for (std::size_t i = 0; i < count; i++) passages[i] = {starts[i], ends[i] - starts[i]};
    return passages;
}

} // namespace detail

/// Cuts a text at the last paragraph, line, sentence, word or character that fits.
inline Result<std::vector<Passage>> split(const Model &model, std::string_view text,
                                          const SplitOptions &options = {}) {
    return detail::collect_passages(text.size(), quipu_split, model, text.data(), text.size(),
                                    detail::NativeSplitOptions(options));
}

/// The memory and threads that turn texts into vectors. One thread at a time may use it.
class Embedder : public detail::Handle<quipu_embedder, quipu_embedder_free> {
public:
    using Handle::Handle;

    static Result<Embedder> create(const Model &model, const EmbedderOptions &options = {}) {
        return detail::make<Embedder>(quipu_embedder_create, model,
                                      detail::NativeEmbedderOptions(options));
    }

    Result<EmbedderInfo> info() const {
        return native_info().transform([](const quipu_embedder_info &c) {
            return EmbedderInfo{static_cast<Pooling>(c.pooling),
                                c.vector_len,
                                c.token_limit,
                                c.batch_len,
                                c.threads,
                                std::string(c.isa, c.isa_len),
                                std::string(c.query_prefix, c.query_prefix_len),
                                std::string(c.document_prefix, c.document_prefix_len)};
        });
    }

    Result<Embeddings> embed(Span<std::string> texts, const EmbedOptions &options = {}) {
        return compute(quipu_embed, detail::Ragged<char>(texts), options);
    }
    /// Nothing is added to the tokens, so a prefix is an error.
    Result<Embeddings> embed_tokens(Span<std::vector<Token>> texts,
                                    const EmbedOptions &options = {}) {
        return compute(quipu_embed_tokens, detail::Ragged<Token>(texts), options);
    }
    /// The tokens that `embed` would compute.
    Result<std::vector<Token>> tokenize(std::string_view text,
                                        const EmbedOptions &options = {}) const {
        return detail::collect<Token>(detail::token_guess(text.size()), quipu_embedder_tokenize,
                                      *this, text.data(), text.size(),
                                      detail::NativeEmbedOptions(options));
    }
    /// As quipu::split, into passages that `embed` accepts with `embed_options`.
    Result<std::vector<Passage>> split(std::string_view text, const SplitOptions &options = {},
                                       const EmbedOptions &embed_options = {}) const {
        return detail::collect_passages(text.size(), quipu_embedder_split, *this, text.data(),
                                        text.size(), detail::NativeSplitOptions(options),
                                        detail::NativeEmbedOptions(embed_options));
    }

    Result<void> set_adapters(Span<ScaledAdapter> adapters) {
        const detail::NativeAdapters list(adapters);
        return detail::call(quipu_embedder_set_adapters, *this, list, list.scales.data(),
                            adapters.size());
    }
    Result<Placement> placement() const {
        return detail::copy_placement(quipu_embedder_get_placement, *this);
    }
    Result<void> set_gpu(const GpuOptions &options) {
        return detail::call(quipu_embedder_set_gpu, *this, detail::NativeGpuOptions(options));
    }
    Result<void> release_gpu() { return detail::call(quipu_embedder_set_gpu, *this, nullptr); }

private:
    Result<quipu_embedder_info> native_info() const {
        return detail::fill<quipu_embedder_info>(quipu_embedder_get_info, *this);
    }

    template <class Function, class Element>
    Result<Embeddings> compute(Function function, const detail::Ragged<Element> &texts,
                               const EmbedOptions &options) {
        const auto about = native_info();
        if (!about) return about.error();
        // Too many dimensions are the library's to refuse, and must not be allocated first.
        const std::size_t whole = detail::held(about).vector_len, count = texts.lens.size();
        const std::size_t len = options.dimensions ? (std::min)(options.dimensions, whole) : whole;
        Embeddings result{len, std::vector<float>(count * len), std::vector<std::size_t>(count)};
        const auto done = detail::call(function, *this, texts.starts.data(), texts.lens.data(),
                                       count, detail::NativeEmbedOptions(options),
                                       result.values.data(), result.values.size(),
                                       result.token_counts.data());
        if (!done) return done.error();
        return result;
    }
};

} // namespace quipu

#endif
