// Makes the calls that a script of any bytes spells, in any order and with any values. It keeps only
// the header's rules for pointers. scripts/fuzz links this file alone, so it uses no other.
#include <math.h>
#include <quipu.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define COUNT(array) (sizeof(array) / sizeof *(array))
#define ANY(array) (array)[next() % COUNT(array)]
#define CALL(function, ...) succeeded(#function, function(__VA_ARGS__, &error))
// Makes a handle in the place of one of its kind, which is freed afterwards.
#define MAKE(kind, function, ...) \
    do { \
        quipu_##kind *made, **place = &ANY(kind); \
        if (!CALL(function, __VA_ARGS__, &made)) break; \
        quipu_##kind##_free(*place); \
        *place = made; \
    } while (0)
#define FILL(type, function, ...) \
    do { \
        type filled; \
        CALL(function, __VA_ARGS__, &filled, sizeof filled); \
    } while (0)
#define OPTIONS(type) type options; type##_init(&options, sizeof options)
#define MAYBE(field, value) if (next() % 8 == 7) options.field = (value)

#define KINDS(X) \
    X(model) X(adapter) X(team) X(context) X(sampler) X(constraint) X(detokenizer) X(embedder) \
    X(conversation) X(chat) X(reply) X(buffer) X(answer_cache) X(placement)
#define DECLARE(kind) static quipu_##kind *kind[2];
KINDS(DECLARE)

enum { ROOM = 320, MAX_CALLS = 48 };
static const uint8_t *script, *script_end;
static quipu_error *error;
static size_t successes;
static volatile uint8_t sink;

// Most scripts start with one of these, since building its tokenizer takes longer than their calls.
static quipu_model *lasting[4];

static void free_unless_lasting(quipu_model *given) {
    for (size_t i = 0; i < COUNT(lasting); i++) {
        if (given == lasting[i]) return;
    }
    quipu_model_free(given);
}
#define quipu_model_free free_unless_lasting

static uint8_t next(void) {
    return script < script_end ? *script++ : 0;
}

static size_t number(void) {
    static const size_t edges[] = {63, 64, 65, 128, 257, 1000, 1 << 16, 1u << 31, UINT32_MAX, SIZE_MAX};
    uint8_t chosen = next();
    return chosen < 200 ? chosen % 8u : ANY(edges);
}

static float real(void) {
    static const float values[] = {0, 0.5f, 1, 2, 100, -1, 1e-40f, 3e38f, INFINITY, -INFINITY, NAN};
    return ANY(values);
}

typedef struct {
    const char *start;
    size_t len;
} Text;

// One of `usual`, or else some of the script itself.
static Text text_like(const char *const *usual, size_t count) {
    uint8_t chosen = next();
    if (chosen < 240) return (Text){usual[chosen % count], strlen(usual[chosen % count])};
    size_t left = (size_t)(script_end - script);
    return (Text){(const char *)script, left < chosen % 16u ? left : chosen % 16u};
}
#define TEXT_LIKE(...) text_like((const char *[]){__VA_ARGS__}, COUNT(((const char *[]){__VA_ARGS__})))

static Text prose(void) {
    return TEXT_LIKE("hello world", "", "é <|im_end|>\n\n𠮷. The end.", "\xff");
}

static Text request(void) {
#define HI "{\"messages\": [{\"role\": \"user\", \"content\": \"hi\"}], "
    return TEXT_LIKE(HI "\"seed\": 1, \"max_tokens\": 2}", HI "\"seed\": 1, \"n\": 2}",
                     HI "\"seed\": 1, \"regex\": \"a{3}\"}", "{\"seed\": 1, \"stop\": \"a\"}",
                     HI "\"tools\": [{\"name\": \"f\"}], \"tool_choice\": \"required\"}");
}

static size_t some_tokens(quipu_token *tokens) {
    size_t count = number() % ROOM;
    quipu_token first = next() % 4, last = next() % 16 ? 1 : (quipu_token)number();
    for (size_t i = 0; i < count; i++) tokens[i] = i + 1 < count ? first + i % 200 : last;
    return count;
}

static bool succeeded(const char *function, quipu_status status) {
    if (status == QUIPU_ERROR_INTERNAL || quipu_error_status(error) != status) {
        fprintf(stderr, "%s gave %d: %s\n", function, status, quipu_error_message(error, NULL));
        abort();
    }
    quipu_error_free(error);
    successes += status == QUIPU_OK;
    return status == QUIPU_OK;
}

// So that a sanitizer sees memory that is lent but not there.
static void touch(const void *bytes, size_t len) {
    static uint8_t copy[1 << 12];
    for (size_t at = 0; at < len; at += sizeof copy) {
        memcpy(copy, (const uint8_t *)bytes + at, len - at < sizeof copy ? len - at : sizeof copy);
        sink = copy[0];
    }
}

// A call that computes would wait for ever in a paused context.
static quipu_context *running_context(void) {
    quipu_context *chosen = ANY(context);
    CALL(quipu_context_resume, chosen);
    return chosen;
}

static quipu_context_options context_options(void) {
    OPTIONS(quipu_context_options);
    options.context_len = 128, options.threads = 1;
    if (next() % 2 == 0) return options;
    MAYBE(context_len, number());
    MAYBE(batch_len, number());
    MAYBE(memory_budget, number());
    MAYBE(threads, (uint32_t)number());
    MAYBE(rope_scaling, (uint32_t)number());
    MAYBE(rope_base, real());
    MAYBE(rope_factor, real());
    MAYBE(yarn_original_len, (uint32_t)number());
    MAYBE(key_type, (uint32_t)number());
    MAYBE(value_type, (uint32_t)number());
    MAYBE(parallel, (uint32_t)number());
    MAYBE(snapshots, (uint32_t)number());
    MAYBE(team, ANY(team));
    MAYBE(draft_model, ANY(model));
    MAYBE(draft_len, (uint32_t)number());
    MAYBE(ngram_drafts, 1);
    return options;
}

static quipu_sampler_options sampler_options(void) {
    OPTIONS(quipu_sampler_options);
    options.seed = 1;
    float *reals[] = {&options.temperature, &options.top_p, &options.min_p, &options.typical_p,
                      &options.repeat_penalty, &options.frequency_penalty, &options.presence_penalty,
                      &options.dry_multiplier, &options.dry_base, &options.xtc_probability,
                      &options.xtc_threshold, &options.mirostat_tau, &options.mirostat_eta};
    uint32_t *counts[] = {&options.top_k, &options.choice, &options.repeat_last_n,
                          &options.dry_allowed_length, &options.dry_last_n, &options.mirostat};
    for (int changes = next() % 3; changes > 0; changes--) {
        float *chosen = ANY(reals);
        *chosen = real();
        uint32_t *count = ANY(counts);
        if (next() % 2) *count = (uint32_t)number();
    }
    return options;
}

static quipu_chat_options chat_options(void) {
    OPTIONS(quipu_chat_options);
    options.chat_template = "chatml", options.chat_template_len = 6, options.max_tokens = 4;
    options.request = "{\"seed\": 1}", options.request_len = strlen(options.request);
    if (next() % 2 == 0) return options;
    Text system = prose();
    options.system = system.start, options.system_len = system.len;
    options.answer_cache = ANY(answer_cache);
    MAYBE(max_tokens, (uint32_t)number());
    MAYBE(grammar_kind, (uint32_t)number());
    MAYBE(when_full, (uint32_t)number());
    MAYBE(priority, (int32_t)number());
    return options;
}

static void make_handle(void) {
    Text text;
    switch (next() % 12) {
    case 0: {
        static const char *const paths[] = {"model.gguf", "gemma3.gguf", "qwen35.gguf", "embedding.gguf", "a.gguf"};
        const char *path = ANY(paths);
        OPTIONS(quipu_model_options);
        MAYBE(no_mmap, 1);
        MAYBE(vocab_only, 1);
        MAYBE(header_only, 1);
        MAKE(model, quipu_model_load, path, strlen(path), &options);
        break;
    }
    case 1: MAKE(adapter, quipu_adapter_load, ANY(model), "a.gguf", 6, NULL); break;
    case 2: {
        OPTIONS(quipu_team_options);
        options.threads = next() % 3;
        MAYBE(spin_microseconds, (uint32_t)number());
        MAKE(team, quipu_team_create, &options);
        break;
    }
    case 3: {
        quipu_context_options options = context_options();
        MAKE(context, quipu_context_create, ANY(model), &options);
        break;
    }
    case 4: {
        quipu_sampler_options options = sampler_options();
        MAKE(sampler, quipu_sampler_create, ANY(model), &options);
        break;
    }
    case 5:
        text = TEXT_LIKE("", "[ab]{2}", "{\"type\": \"integer\"}", "root ::= \"a\"+");
        MAKE(constraint, quipu_constraint_create, ANY(model), (uint32_t)number(), text.start, text.len);
        break;
    case 6: MAKE(detokenizer, quipu_detokenizer_create, ANY(model), NULL); break;
    case 7: {
        OPTIONS(quipu_embedder_options);
        options.threads = 1, options.pooling = next() % 5, options.token_limit = number();
        MAYBE(batch_len, number());
        MAYBE(team, ANY(team));
        MAKE(embedder, quipu_embedder_create, ANY(model), &options);
        break;
    }
    case 8: {
        quipu_chat_options options = chat_options();
        MAKE(conversation, quipu_conversation_create, ANY(context), &options);
        break;
    }
    case 9: {
        quipu_chat_options options = chat_options();
        MAKE(chat, quipu_chat_create, ANY(context), &options);
        break;
    }
    case 10: MAKE(answer_cache, quipu_answer_cache_open, "answers", 7, NULL); break;
    case 11: MAKE(placement, quipu_context_get_placement, ANY(context)); break;
    }
}

static void free_handle(void) {
    int chosen = next() % 14, index = next() % 2;
#define FREE_IF_CHOSEN(kind) if (chosen-- == 0) quipu_##kind##_free(kind[index]), kind[index] = NULL;
    KINDS(FREE_IF_CHOSEN)
}

static void use_sequences(void) {
    quipu_token tokens[ROOM];
    const quipu_token *lent;
    const float *logits;
    quipu_sequence sequence;
    size_t count;
    switch (next() % 16) {
    case 0: case 1: case 2: {
        OPTIONS(quipu_decode_options);
        MAYBE(logits_rows, (uint32_t)number());
        count = some_tokens(tokens);
        CALL(quipu_decode, running_context(), tokens, count, &options);
        break;
    }
    case 3:
        count = some_tokens(tokens);
        CALL(quipu_decode_many, running_context(), (quipu_sequence[]){number(), number()},
             (const quipu_token *[]){tokens, tokens}, (size_t[]){count, count / 2}, next() % 3u,
             &(quipu_decode_options){sizeof(quipu_decode_options), next() % 3u});
        break;
    case 4: CALL(quipu_context_new_sequence, ANY(context), &sequence); break;
    case 5: CALL(quipu_context_fork, ANY(context), &sequence); break;
    case 6: CALL(quipu_context_select, ANY(context), number()); break;
    case 7: CALL(quipu_context_remove_sequence, ANY(context), number()); break;
    case 8: CALL(quipu_context_truncate, ANY(context), number()); break;
    case 9: CALL(quipu_context_shift, ANY(context), number(), number(), &count); break;
    case 10: MAKE(buffer, quipu_context_save_memory, ANY(context)); break;
    case 11: {
        const char *state = quipu_buffer_data(ANY(buffer), &count);
        CALL(quipu_context_restore_memory, ANY(context), state, next() % 8 ? count : count / 2);
        break;
    }
    case 12:
        if (CALL(quipu_context_get_logits, ANY(context), &logits, &count)) touch(logits, count * sizeof *logits);
        if (CALL(quipu_context_get_tokens, ANY(context), &lent, &count)) touch(lent, count * sizeof *lent);
        break;
    case 13:
        CALL(quipu_context_set_adapters, ANY(context), (const quipu_adapter **)adapter,
             (float[]){real(), real()}, next() % 3u);
        break;
    case 14: CALL(quipu_context_clear, ANY(context)); break;
    case 15: CALL(quipu_context_warm_up, running_context()); break;
    }
}

static void use_tokens(void) {
    quipu_token tokens[ROOM];
    size_t count = some_tokens(tokens), len;
    const char *lent;
    const uint8_t *bytes;
    Text text = prose();
    switch (next() % 12) {
    case 0: case 1: CALL(quipu_sample, ANY(sampler), ANY(context), tokens); break;
    case 2: {
        float logits[ROOM], usual = real(), value, top[8];
        for (size_t i = 0; i < ROOM; i++) logits[i] = i % 7 ? usual : (float)i / 64;
        logits[next()] = real();
        CALL(quipu_sample_logits, ANY(sampler), logits, next() % 2 ? 272 : count, tokens);
        CALL(quipu_log_probabilities, logits, count, next(), &value, tokens, top, next() % 9u);
        break;
    }
    case 3: CALL(quipu_sampler_set_history, ANY(sampler), tokens, count); break;
    case 4: CALL(quipu_sampler_accept, ANY(sampler), (quipu_token)number()); break;
    case 5: CALL(quipu_sampler_constrain, ANY(sampler), ANY(constraint)); break;
    case 6:
        FILL(quipu_sampler_info, quipu_sampler_get_info, ANY(sampler));
        CALL(quipu_sampler_reset, ANY(sampler));
        break;
    case 7: CALL(quipu_tokenize, ANY(model), text.start, text.len, NULL, tokens, count, &len); break;
    case 8:
        if (CALL(quipu_detokenize, ANY(detokenizer), tokens, count, &lent, &len)) touch(lent, len + 1);
        if (CALL(quipu_detokenizer_finish, ANY(detokenizer), &lent, &len)) touch(lent, len + 1);
        break;
    case 9:
        if (CALL(quipu_token_get_bytes, ANY(model), (quipu_token)number(), &bytes, &len)) touch(bytes, len);
        break;
    case 10: {
        size_t starts[ROOM], ends[ROOM];
        quipu_split_options options = {sizeof options, 0, number(), number()};
        CALL(quipu_split, ANY(model), text.start, text.len, &options, starts, ends, count, &len);
        CALL(quipu_embedder_split, ANY(embedder), text.start, text.len, &options, NULL, starts, ends, count, &len);
        break;
    }
    case 11: {
        float vectors[ROOM];
        OPTIONS(quipu_embed_options);
        MAYBE(prefix, (uint32_t)number());
        MAYBE(dimensions, number());
        options.truncate = next() % 2;
        CALL(quipu_embed, ANY(embedder), &text.start, &text.len, 1, &options, vectors, ROOM, &len);
        CALL(quipu_embed_tokens, ANY(embedder), (const quipu_token *[]){tokens, tokens},
             (size_t[]){count, count / 2}, 2, &options, vectors, ROOM, NULL);
        CALL(quipu_embedder_set_adapters, ANY(embedder), (const quipu_adapter **)adapter, NULL, next() % 3u);
        break;
    }
    }
}

static void pull(quipu_reply *from, int events) {
    quipu_event event;
    while (events-- > 0 && CALL(quipu_reply_next, from, 10, &event, sizeof event) && event.kind) {
        touch(event.text, event.text_len + 1);
        touch(event.tokens, event.token_count * sizeof *event.tokens);
        touch(event.top_tokens, event.token_count * event.top_count * sizeof *event.top_tokens);
        touch(event.arguments, event.arguments_len + 1);
    }
}

static void control(void) {
    switch (next() % 16) {
    case 0: case 1: {
        quipu_token prompt[ROOM];
        size_t count = some_tokens(prompt), checkpoints[] = {number(), number()};
        OPTIONS(quipu_request_options);
        options.max_tokens = (uint32_t)number(), options.sampler = ANY(sampler);
        options.checkpoints = checkpoints, options.checkpoint_count = next() % 3;
        options.shift = next() % 2, options.log_probabilities = next() % 2;
        MAYBE(keep, (uint32_t)number());
        MAYBE(top_count, (uint32_t)number());
        MAYBE(priority, (int32_t)number());
        MAYBE(ignore_end, 1);
        MAKE(reply, quipu_submit, ANY(context), prompt, count, &options);
        break;
    }
    case 2: case 3: case 4: pull(ANY(reply), next() % 16); break;
    case 5: FILL(quipu_summary, quipu_reply_get_summary, ANY(reply)); break;
    case 6: CALL(quipu_reply_cancel, ANY(reply)); break;
    case 7: CALL(quipu_reply_pause, ANY(reply)); break;
    case 8: CALL(quipu_reply_resume, ANY(reply)); break;
    case 9: CALL(quipu_context_cancel, ANY(context)); break;
    case 10: CALL(quipu_context_pause, ANY(context)); break;
    case 11: running_context(); break;
    case 12: CALL(quipu_context_set_rate_cap, ANY(context), real()); break;
    case 13:
        CALL(quipu_context_set_threads, ANY(context), (uint32_t)number(), (uint32_t)number());
        CALL(quipu_team_set_thread_limit, ANY(team), (uint32_t)number());
        break;
    case 14: CALL(quipu_context_trim, ANY(context), next() % 5u); break;
    case 15:
        CALL(quipu_context_set_gpu, ANY(context), NULL);
        CALL(quipu_context_release_gpu, ANY(context));
        break;
    }
}

static void converse(void) {
    quipu_conversation *chosen = ANY(conversation);
    Text text = prose(), json = request();
    size_t len;
    const char *saved = quipu_buffer_data(ANY(buffer), &len);
    switch (next() % 18) {
    case 0: case 1: MAKE(reply, quipu_conversation_send, chosen, text.start, text.len); break;
    case 2: MAKE(reply, quipu_conversation_send_json, chosen, json.start, json.len); break;
    case 3: MAKE(reply, quipu_conversation_respond, chosen); break;
    case 4: MAKE(reply, quipu_conversation_edit, chosen, number(), text.start, text.len); break;
    case 5: MAKE(reply, quipu_conversation_regenerate, chosen, next()); break;
    case 6: MAKE(reply, quipu_conversation_prepare, chosen); break;
    case 7: CALL(quipu_conversation_cancel, chosen); break;
    case 8: CALL(quipu_conversation_add_tool_result, chosen, text.start, text.len, text.start, text.len); break;
    case 9: {
        Text role = TEXT_LIKE("user", "assistant", "system", "tool");
        quipu_message message = {sizeof message, 0, role.start, role.len, text.start, text.len};
        CALL(quipu_conversation_add_message, chosen, &message);
        break;
    }
    case 10: CALL(quipu_conversation_truncate, chosen, number()); break;
    case 11: MAKE(buffer, quipu_conversation_get_history, chosen); break;
    case 12: CALL(quipu_conversation_set_history, chosen, saved, len); break;
    case 13: MAKE(buffer, quipu_conversation_save_memory, chosen); break;
    case 14: FILL(quipu_restored, quipu_conversation_restore_memory, chosen, saved, len); break;
    case 15: {
        quipu_chat_options options = chat_options();
        CALL(quipu_conversation_set_options, chosen, &options);
        break;
    }
    case 16: MAKE(reply, quipu_chat_complete, ANY(chat), json.start, json.len); break;
    case 17: {
        quipu_reply *replies[2];
        if (!CALL(quipu_chat_complete_all, ANY(chat), json.start, json.len, replies, next() % 3u, &len)) break;
        while (len-- > 0) quipu_reply_free(reply[len]), reply[len] = replies[len];
        break;
    }
    }
    // Most of these are refused while a reply runs.
    if (next() % 2) pull(reply[0], 8), pull(reply[1], 8);
}

static void ask(void) {
    quipu_context_options options = context_options();
    const quipu_adapter **adapters = (const quipu_adapter **)adapter;
    uint8_t identity[QUIPU_IDENTITY_LEN];
    switch (next() % 8) {
    case 0: FILL(quipu_memory_plan, quipu_plan_context, ANY(model), &options, adapters, next() % 2u); break;
    case 1: FILL(quipu_memory_plan, quipu_plan_largest_context, ANY(model), &options, NULL, 0); break;
    case 2: FILL(quipu_memory_plan, quipu_plan_embedder, ANY(model), NULL, adapters, next() % 2u); break;
    case 3:
        MAKE(placement, quipu_plan_placement, ANY(model), &options);
        FILL(quipu_gpu_share, quipu_placement_get_share, ANY(placement), number());
        break;
    case 4:
        FILL(quipu_metadata_value, quipu_model_get_metadata_at, ANY(model), number());
        FILL(quipu_metadata_value, quipu_model_get_metadata_element, ANY(model), "tokenizer.ggml.tokens", 21, number());
        break;
    case 5:
        FILL(quipu_model_info, quipu_model_get_info, ANY(model));
        FILL(quipu_context_info, quipu_context_get_info, ANY(context));
        FILL(quipu_stats, quipu_context_get_stats, ANY(context));
        FILL(quipu_embedder_info, quipu_embedder_get_info, ANY(embedder));
        break;
    case 6:
        CALL(quipu_model_get_identity, ANY(model), identity);
        CALL(quipu_adapter_get_identity, ANY(adapter), identity);
        CALL(quipu_model_warm_up, ANY(model), NULL, NULL);
        break;
    case 7:
        MAKE(buffer, quipu_answer_cache_list, ANY(answer_cache), number(), number());
        CALL(quipu_answer_cache_clear, ANY(answer_cache));
        break;
    }
}

// Starts with the handles that most calls need, since a script would seldom make them all.
static void set_up(void) {
    static const char *const paths[] = {"model.gguf", "model.gguf", "gemma3.gguf", "qwen35.gguf"};
    uint8_t chosen = next(), index = chosen % COUNT(paths);
    quipu_model **loaded = chosen < 240 ? &lasting[index] : &model[0];
    if (!*loaded) CALL(quipu_model_load, paths[index], strlen(paths[index]), NULL, loaded);
    model[0] = *loaded;
    quipu_context_options options = context_options();
    CALL(quipu_context_create, model[0], &options, &context[0]);
    quipu_sampler_options sampling = sampler_options();
    CALL(quipu_sampler_create, model[0], &sampling, &sampler[0]);
    quipu_chat_options chatting = chat_options();
    if (next() % 2) CALL(quipu_conversation_create, context[0], &chatting, &conversation[0]);
}

// Gives how many calls succeeded. The working folder must have the models.
size_t make_calls(const uint8_t *bytes, size_t len) {
    static void (*const steps[])(void) = {make_handle, free_handle, use_sequences, use_sequences,
                                          use_tokens, control, control, converse, converse, ask};
    script = bytes, script_end = bytes + len, successes = 0;
    set_up();
    for (int calls = 0; calls < MAX_CALLS && script < script_end; calls++) ANY(steps)();
#define FREE_ALL(kind) for (int i = 0; i < 2; i++) quipu_##kind##_free(kind[i]), kind[i] = NULL;
    KINDS(FREE_ALL)
    remove("answers");
    return successes;
}
