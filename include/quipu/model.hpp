// Models: loading, metadata and tokenizing.
#ifndef QUIPU_MODEL_HPP
#define QUIPU_MODEL_HPP

#include <functional>

#include "source.hpp"

namespace quipu {

/// Hears how much is done, from 0 to 1, on the calling thread. Return false to cancel.
using ProgressCallback = std::function<bool(float)>;

struct ModelOptions {
    /// Otherwise the file is copied into memory. Leave a mapped file unchanged while it is in use.
    bool use_mmap = true;
    bool use_mlock = false;
    /// Such a model only tokenizes.
    bool vocab_only = false;
    /// Such a model tokenizes and can be planned for, and needs only the start of its file.
    bool header_only = false;
    /// Such as "llama-bpe", for a file that names none.
    std::string pre_tokenizer{};
    ProgressCallback progress{};
};

enum class Pooling : quipu_pooling {
    unspecified = QUIPU_POOLING_UNSPECIFIED,
    mean = QUIPU_POOLING_MEAN,
    first = QUIPU_POOLING_FIRST,
    last = QUIPU_POOLING_LAST,
};

struct ModelInfo {
    std::string architecture;
    std::size_t vocab_size, trained_context_len, embedding_len, layer_count, metadata_count;
    std::uint64_t parameter_count, weight_bytes;
    /// Either may be `no_token`.
    Token bos_token, eos_token;
    bool can_generate;
    Pooling pooling;
};

/// Later versions may add types.
enum class ValueType : quipu_value_type {
    unsigned_integer = QUIPU_VALUE_UINT,
    signed_integer = QUIPU_VALUE_INT,
    floating_point = QUIPU_VALUE_FLOAT,
    boolean = QUIPU_VALUE_BOOL,
    text = QUIPU_VALUE_TEXT,
    array = QUIPU_VALUE_ARRAY,
};

/// The fields that do not suit its type are 0 or empty.
struct MetadataValue {
    std::string key;
    ValueType type;
    std::uint64_t uint_value;
    std::int64_t int_value;
    double float_value;
    bool bool_value;
    std::string text;
    std::size_t array_len;
    ValueType element_type;
};

struct TokenizeOptions {
    /// Adds the start and end tokens, if the model asks for them.
    bool add_special = true;
    /// Reads text such as "<|im_end|>" as the special token. Leave it off for users' text.
    bool parse_special = false;
};

struct Message {
    std::string role{};
    std::string content{};
};

struct TemplateOptions {
    /// A template's name, such as "chatml", or its Jinja source. Default: the model's own.
    std::string chat_template{};
};

namespace detail {

inline quipu_progress_callback forwarder(const ProgressCallback &progress) noexcept {
    if (!progress) return nullptr;
    return [](void *callback, float fraction) noexcept -> quipu_bool {
        return (*static_cast<const ProgressCallback *>(callback))(fraction);
    };
}

struct NativeModelOptions : Options<quipu_model_options> {
    explicit NativeModelOptions(const ModelOptions &options) : Options(quipu_model_options_init) {
        c.no_mmap = !options.use_mmap;
        c.mlock = options.use_mlock;
        c.vocab_only = options.vocab_only;
        c.header_only = options.header_only;
        set_text(c.pre_tokenizer, c.pre_tokenizer_len, options.pre_tokenizer);
        c.progress = forwarder(options.progress);
        c.progress_user_data = const_cast<ProgressCallback *>(&options.progress);
    }
};

inline quipu_message native_message(const Message &message) noexcept {
    quipu_message c;
    quipu_message_init(&c, sizeof c);
    c.role = message.role.data();
    c.role_len = message.role.size();
    c.content = message.content.data();
    c.content_len = message.content.size();
    return c;
}

inline MetadataValue metadata_value(const quipu_metadata_value &c) {
    return {std::string(c.key, c.key + c.key_len),
            static_cast<ValueType>(c.value_type),
            c.uint_value,
            c.int_value,
            c.float_value,
            c.bool_value != 0,
            std::string(c.text, c.text + c.text_len),
            c.array_len,
            static_cast<ValueType>(c.element_type)};
}

} // namespace detail

/// Weights, vocabulary and metadata. It never changes, and threads may share it.
class Model : public detail::Handle<quipu_model, quipu_model_free> {
public:
    using Handle::Handle;

    /// For a split model, give the first part.
    static Result<Model> load(const Path &path, const ModelOptions &options = {}) {
        return detail::make<Model>(quipu_model_load, path.data(), path.size(),
                                   detail::NativeModelOptions(options));
    }
    static Result<Model> load_descriptors(Span<FilePart> parts, const ModelOptions &options = {}) {
        const auto files = detail::native_parts(parts);
        return detail::make<Model>(quipu_model_load_descriptors, files.data(), files.size(),
                                   detail::NativeModelOptions(options));
    }
    static Result<Model> load_memory(Span<MemoryPart> parts, const ModelOptions &options = {}) {
        return detail::lend(parts, [&](const auto &lent) {
            return detail::make<Model>(quipu_model_load_memory, lent.data(), lent.size(),
                                       detail::NativeModelOptions(options));
        });
    }

    Result<ModelInfo> info() const {
        return detail::fill<quipu_model_info>(quipu_model_get_info, *this).transform([](auto c) {
            return ModelInfo{std::string(c.architecture, c.architecture_len),
                             c.vocab_size,
                             c.trained_context_len,
                             c.embedding_len,
                             c.layer_count,
                             c.metadata_count,
                             c.parameter_count,
                             c.weight_bytes,
                             c.bos_token,
                             c.eos_token,
                             c.can_generate != 0,
                             static_cast<Pooling>(c.pooling)};
        });
    }
    Result<Identity> identity() const { return detail::identity_of(quipu_model_get_identity, *this); }

    Result<MetadataValue> metadata(std::string_view key) const {
        return read(quipu_model_get_metadata, key.data(), key.size());
    }
    /// The entry at `index` in the file's order.
    Result<MetadataValue> metadata_at(std::size_t index) const {
        return read(quipu_model_get_metadata_at, index);
    }
    /// An element of the array at `key`.
    Result<MetadataValue> metadata_element(std::string_view key, std::size_t index) const {
        return read(quipu_model_get_metadata_element, key.data(), key.size(), index);
    }

    /// Brings the weights in from the disk.
    Result<void> warm_up(ProgressCallback progress = {}) const {
        return detail::call(quipu_model_warm_up, *this, detail::forwarder(progress), &progress);
    }

    Result<std::vector<Token>> tokenize(std::string_view text,
                                        const TokenizeOptions &options = {}) const {
        quipu_tokenize_options c;
        quipu_tokenize_options_init(&c, sizeof c);
        c.add_special = options.add_special;
        c.parse_special = options.parse_special;
        return detail::collect<Token>(detail::token_guess(text.size()), quipu_tokenize, *this,
                                      text.data(), text.size(), &c);
    }
    /// The prompt for the assistant's next turn.
    Result<std::vector<Token>> tokenize_messages(Span<Message> messages,
                                                 const TemplateOptions &options = {}) const {
        quipu_template_options c;
        quipu_template_options_init(&c, sizeof c);
        detail::set_text(c.source, c.source_len, options.chat_template);
        std::vector<quipu_message> turns;
        std::size_t guess = 0;
        for (const Message &message : messages) {
            turns.push_back(detail::native_message(message));
            guess += detail::token_guess(message.content.size());
        }
        return detail::collect<Token>(guess, quipu_tokenize_messages, *this, turns.data(),
                                      turns.size(), &c);
    }
    /// They may be part of a character. The view lasts as long as this Model.
    Result<Span<std::uint8_t>> token_bytes(Token token) const {
        return detail::view<Span<std::uint8_t>>(quipu_token_get_bytes, *this, token);
    }
    /// False for an empty Model.
    bool ends_generation(Token token) const noexcept {
        return quipu_token_ends_generation(native_handle(), token) != 0;
    }

    /// Renders a template to text, with the `variables` of a JSON object.
    Result<std::string> render_template(std::string_view variables,
                                        const TemplateOptions &options = {}) const {
        const std::string &source = options.chat_template;
        return detail::copy_buffer<std::string>(quipu_render_template, *this,
                                                source.empty() ? nullptr : source.data(),
                                                source.size(), variables.data(), variables.size());
    }

private:
    template <class Function, class... Arguments>
    Result<MetadataValue> read(Function function, Arguments... arguments) const {
        return detail::fill<quipu_metadata_value>(function, *this, arguments...)
            .transform(detail::metadata_value);
    }
};

/// As Model::render_template, with no model.
inline Result<std::string> render_template(std::string_view chat_template,
                                           std::string_view variables) {
    return detail::copy_buffer<std::string>(quipu_render_template, nullptr, chat_template.data(),
                                            chat_template.size(), variables.data(),
                                            variables.size());
}

} // namespace quipu

#endif
