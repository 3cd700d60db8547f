// Contexts: requests, control, the token level and saved state.
#ifndef QUIPU_CONTEXT_HPP
#define QUIPU_CONTEXT_HPP

#include "adapter.hpp"
#include "context_options.hpp"
#include "detokenizer.hpp"
#include "reply.hpp"

namespace quipu {

struct ContextInfo {
    std::size_t context_len, batch_len;
    std::uint32_t parallel, threads, batch_threads;
    std::string isa;
};

using Stats = quipu_stats;

/// Each level gives back what those before it do, and more.
enum class Trim : quipu_trim {
    scratch = QUIPU_TRIM_SCRATCH,
    idle = QUIPU_TRIM_IDLE,
    all = QUIPU_TRIM_ALL,
};

/// Names one list of tokens in a context. A new context has selected `first`.
enum class Sequence : quipu_sequence { first = QUIPU_SEQUENCE_FIRST };

struct SequenceTokens {
    Sequence sequence;
    std::vector<Token> tokens;
};

/// The cache and the threads that a model generates with.
class Context : public detail::Handle<quipu_context, quipu_context_free> {
public:
    using Handle::Handle;

    static Result<Context> create(const Model &model, const ContextOptions &options = {}) {
        return detail::make<Context>(quipu_context_create, model,
                                     detail::NativeContextOptions(options));
    }

    // Any thread may make these calls.

    Result<ContextInfo> info() const {
        return detail::fill<quipu_context_info>(quipu_context_get_info, *this).transform([](auto c) {
            return ContextInfo{c.context_len, c.batch_len,     c.parallel,
                               c.threads,     c.batch_threads, std::string(c.isa, c.isa_len)};
        });
    }
    Result<Stats> stats() const { return detail::fill<Stats>(quipu_context_get_stats, *this); }
    /// Starts continuing a prompt, with no template.
    Result<Reply> submit(Span<Token> prompt, const RequestOptions &options = {}) {
        return detail::make<Reply>(quipu_submit, *this, prompt.data(), prompt.size(),
                                   detail::NativeRequestOptions(options));
    }
    /// Ends every reply, and any decode.
    Result<void> cancel() { return detail::call(quipu_context_cancel, *this); }
    Result<void> pause() { return detail::call(quipu_context_pause, *this); }
    Result<void> resume() { return detail::call(quipu_context_resume, *this); }
    /// Gives memory back. What is needed later is computed again.
    Result<void> trim(Trim level) { return detail::call(quipu_context_trim, *this, level); }
    /// 0 lifts the cap.
    Result<void> set_rate_cap(float tokens_per_second) {
        return detail::call(quipu_context_set_rate_cap, *this, tokens_per_second);
    }
    /// 0 goes back to the count at creation.
    Result<void> set_threads(std::uint32_t threads, std::uint32_t batch_threads) {
        return detail::call(quipu_context_set_threads, *this, threads, batch_threads);
    }
    Result<void> warm_up() { return detail::call(quipu_context_warm_up, *this); }
    Result<Placement> placement() const {
        return detail::copy_placement(quipu_context_get_placement, *this);
    }
    /// Places the layers anew, between replies.
    Result<void> set_gpu(const GpuOptions &options) {
        return detail::call(quipu_context_set_gpu, *this, detail::NativeGpuOptions(options));
    }
    /// Moves everything to the CPU, even in mid-reply.
    Result<void> release_gpu() { return detail::call(quipu_context_release_gpu, *this); }

    // One thread at a time may make the rest, which act on the selected sequence.

    /// An empty list goes back to the model alone. The context keeps the adapters alive.
    Result<void> set_adapters(Span<ScaledAdapter> adapters) {
        const detail::NativeAdapters list(adapters);
        return detail::call(quipu_context_set_adapters, *this, list, list.scales.data(),
                            adapters.size());
    }

    /// Appends tokens, and computes the logits that follow them.
    Result<void> decode(Span<Token> added, const DecodeOptions &options = {}) {
        quipu_decode_options c;
        quipu_decode_options_init(&c, sizeof c);
        c.logits_rows = options.logits_rows;
        return detail::call(quipu_decode, *this, added.data(), added.size(), &c);
    }
    /// Appends to several sequences together.
    Result<void> decode_many(Span<SequenceTokens> batch) {
        std::vector<quipu_sequence> sequences;
        std::vector<Span<Token>> rows;
        for (const SequenceTokens &entry : batch) {
            sequences.push_back(detail::to_c(entry.sequence));
            rows.emplace_back(entry.tokens);
        }
        const detail::Ragged<Token> added(rows);
        return detail::call(quipu_decode_many, *this, sequences.data(), added.starts.data(),
                            added.lens.data(), batch.size(), nullptr);
    }
    /// Chooses the token that follows the last one. Decode it to go on.
    Result<Token> sample(Sampler &sampler) const {
        return detail::get<Token>(quipu_sample, sampler, *this);
    }
    /// The view lasts until you decode, change a sequence or the adapters, or destroy the context.
    Result<Span<float>> logits() const {
        return detail::view<Span<float>>(quipu_context_get_logits, *this);
    }
    Result<std::vector<Token>> tokens() const {
        return detail::view<Span<Token>>(quipu_context_get_tokens, *this).transform([](auto lent) {
            return std::vector<Token>(lent.begin(), lent.end());
        });
    }
    Result<std::size_t> token_count() const {
        return detail::get<std::size_t>(quipu_context_get_token_count, *this);
    }
    /// Keeps the first `count` tokens.
    Result<void> truncate(std::size_t count) {
        return detail::call(quipu_context_truncate, *this, count);
    }
    Result<void> clear() { return detail::call(quipu_context_clear, *this); }
    /// Drops at least `drop_count` tokens after the first `keep_count`, and tells how many went.
    Result<std::size_t> shift(std::size_t keep_count, std::size_t drop_count) {
        return detail::get<std::size_t>(quipu_context_shift, *this, keep_count, drop_count);
    }

    /// Adds an empty sequence, and does not select it.
    Result<Sequence> new_sequence() { return sequence_from(quipu_context_new_sequence); }
    /// Adds a copy of the selected sequence, and does not select it.
    Result<Sequence> fork() { return sequence_from(quipu_context_fork); }
    Result<Sequence> selected() const { return sequence_from(quipu_context_get_selected); }
    Result<void> select(Sequence sequence) {
        return detail::call(quipu_context_select, *this, sequence);
    }
    Result<void> remove_sequence(Sequence sequence) {
        return detail::call(quipu_context_remove_sequence, *this, sequence);
    }

    Result<void> save(const Path &path) {
        return detail::call(quipu_context_save, *this, path.data(), path.size());
    }
    Result<std::vector<std::uint8_t>> save_memory() {
        return detail::copy_buffer<std::vector<std::uint8_t>>(quipu_context_save_memory, *this);
    }
    Result<void> restore(const Path &path) {
        return detail::call(quipu_context_restore, *this, path.data(), path.size());
    }
    Result<void> restore_memory(Span<std::uint8_t> state) {
        return detail::call(quipu_context_restore_memory, *this, state.data(), state.size());
    }

private:
    template <class Function> Result<Sequence> sequence_from(Function function) const {
        return detail::get<quipu_sequence>(function, *this).transform([](quipu_sequence number) {
            return static_cast<Sequence>(number);
        });
    }
};

} // namespace quipu

#endif
