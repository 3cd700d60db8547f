// Several sequences in a context, and saved state.
#include "replies.h"

enum { LEN = 150 };

static quipu_token prompt[LEN];

static void check_selected(const quipu_model *model, quipu_context *context, const quipu_token *expected,
                           size_t expected_count) {
    const quipu_token *tokens;
    size_t count;
    OK(quipu_context_get_tokens(context, &tokens, &count, &error));
    CHECK(count == expected_count && memcmp(tokens, expected, count * sizeof *tokens) == 0);
    Answer answer = go_on(model, context), alone = lone(model, expected, count);
    CHECK(same_tokens(&answer, &alone));
}

void sequences(void) {
    for (size_t kind = 0; kind < COUNT(CACHE_KINDS); kind++) {
        quipu_model *model = load(CACHE_KINDS[kind]);
        DEFAULTS(quipu_context_options, options);
        options.context_len = 512;
        options.parallel = 3;
        quipu_context *context = create(model, &options);
        quipu_token other[LEN];
        prompt_of(1, prompt, LEN);
        prompt_of(2, other, LEN);

        quipu_sequence ids[3];
        OK(quipu_context_get_selected(context, &ids[0], &error));
        CHECK(ids[0] == QUIPU_SEQUENCE_FIRST);
        OK(quipu_decode(context, prompt, 100, NULL, &error));
        OK(quipu_context_fork(context, &ids[1], &error));
        OK(quipu_context_new_sequence(context, &ids[2], &error));
        const quipu_token *inputs[] = {prompt + 100, other, other};
        FAILS(quipu_decode_many(context, (quipu_sequence[]){ids[0], ids[1], 99}, inputs,
                                (size_t[]){1, 1, 1}, 3, NULL, &error), INVALID_ARGUMENT, "99");
        quipu_decode_options rows = {sizeof rows, 2};
        FAILS(quipu_decode_many(context, ids, inputs, (size_t[]){2, 2, 2}, 3, &rows, &error),
              INVALID_ARGUMENT, "limit is 1");
        rows.logits_rows = 0;
        OK(quipu_decode_many(context, ids, inputs, (size_t[]){2, 2, 2}, 3, &rows, &error));
        const float *logits;
        size_t count;
        FAILS(quipu_context_get_logits(context, &logits, &count, &error), INVALID_ARGUMENT, "no logits");
        for (size_t i = 0; i < COUNT(inputs); i++) inputs[i] += 2;
        OK(quipu_decode_many(context, ids, inputs, (size_t[]){48, 5, 28}, 3, NULL, &error));
        quipu_stats stats = stats_of(context);
        CHECK(stats.passes == 3 && stats.computed_tokens == 100 + 50 + 7 + 30);

        check_selected(model, context, prompt, LEN);
        OK(quipu_context_select(context, ids[1], &error));
        memcpy(prompt + 100, other, 7 * sizeof *other);
        check_selected(model, context, prompt, 107);
        FAILS(quipu_context_remove_sequence(context, ids[1], &error), INVALID_ARGUMENT, "selected");
        OK(quipu_context_select(context, ids[2], &error));
        OK(quipu_context_remove_sequence(context, ids[1], &error));
        FAILS(quipu_context_select(context, ids[1], &error), INVALID_ARGUMENT, "");
        check_selected(model, context, other, 30);

        size_t dropped;
        const quipu_token *tokens;
        OK(quipu_context_clear(context, &error));
        OK(quipu_decode(context, other, LEN, NULL, &error));
        FAILS(quipu_context_shift(context, SIZE_MAX, 1, &dropped, &error), INVALID_ARGUMENT, "");
        OK(quipu_context_shift(context, 5, 40, &dropped, &error));
        OK(quipu_decode(context, other, 1, NULL, &error));
        OK(quipu_context_get_tokens(context, &tokens, &count, &error));
        CHECK(dropped >= 40 && count == LEN - dropped + 1);
        CHECK(tokens[4] == other[4] && tokens[5] == other[5 + dropped]);
        quipu_context_free(context);
        quipu_model_free(model);
    }
}

static const char *const STATES[] = {"笔记 é/full 📝", "笔记 é/window", "笔记 é/recurrent"};

// Checks that the context has all of the prompt but its last token, and does not compute it again.
static void check_restored(const quipu_model *model, quipu_context *context) {
    prompt_of(1, prompt, LEN);
    OK(quipu_decode(context, prompt + LEN - 1, 1, NULL, &error));
    CHECK(stats_of(context).computed_tokens == 1);
    check_selected(model, context, prompt, LEN);
    quipu_context_free(context);
}

void restoring_elsewhere(void) {
    for (size_t kind = 0; kind < COUNT(CACHE_KINDS); kind++) {
        quipu_model *model = load(CACHE_KINDS[kind]);
        quipu_context *context = context_of(model, 256);
        OK(quipu_context_restore(context, STATES[kind], strlen(STATES[kind]), &error));
        check_restored(model, context);
        quipu_model_free(model);
    }
}

static void check_refusals(void) {
    size_t len;
    char *state = read_file(STATES[0], &len);
    quipu_model *model = load("model.gguf"), *quantized = load("q8.gguf");
    quipu_context *context = context_of(quantized, 256);
    FAILS(quipu_context_restore_memory(context, state, len, &error), INVALID_ARGUMENT, "model");
    quipu_context_free(context);

    DEFAULTS(quipu_context_options, options);
    options.key_type = QUIPU_CACHE_Q8_0;
    options.value_type = QUIPU_CACHE_Q4_0;
    context = create(model, &options);
    FAILS(quipu_context_restore_memory(context, state, len, &error), INVALID_ARGUMENT, "cache");
    quipu_context_free(context);
    context = context_of(model, 64);
    FAILS(quipu_context_restore_memory(context, state, len, &error), CONTEXT_FULL, "149");
    quipu_context_free(context);

    context = context_of(model, 256);
    check_context(context);
    size_t cuts[] = {0, 20, len / 2, len - 1};
    for (size_t i = 0; i < COUNT(cuts); i++) {
        write_file("cut", state, cuts[i]);
        FAILS(quipu_context_restore(context, TEXT("cut"), &error), TRUNCATED, "cut");
    }
    state[len / 2] ^= 1;
    FAILS(quipu_context_restore_memory(context, state, len, &error), MALFORMED, "");
    FAILS(quipu_context_restore(context, TEXT("model.gguf"), &error), MALFORMED, "model.gguf");
    FAILS(quipu_context_restore(context, TEXT("absent"), &error), IO, "absent");
    FAILS(quipu_context_save(context, TEXT("absent/state"), &error), IO, "absent");
    IS_NULL(quipu_context_restore_memory(context, NULL, 1, &error), "state");
    IS_NULL(quipu_context_save(context, NULL, 1, &error), "path");
    CHECK(token_count(context) == 2);
    check_logits(context);
    quipu_context_free(context);
    quipu_model_free(quantized);
    quipu_model_free(model);
    free(state);
}

void saved_state(void) {
    for (size_t kind = 0; kind < COUNT(CACHE_KINDS); kind++) {
        quipu_model *model = load(CACHE_KINDS[kind]);
        quipu_context *context = context_of(model, 256);
        OK(quipu_decode(context, prompt_of(1, prompt, LEN), LEN - 1, NULL, &error));
        OK(quipu_context_save(context, STATES[kind], strlen(STATES[kind]), &error));
        quipu_buffer *buffer;
        OK(quipu_context_save_memory(context, &buffer, &error));
        quipu_context_free(context);

        size_t len;
        const char *state = quipu_buffer_data(buffer, &len);
        context = context_of(model, 256);
        OK(quipu_context_restore_memory(context, state, len, &error));
        quipu_buffer_free(buffer);
        check_restored(model, context);
        quipu_model_free(model);
    }
    in_new_process("restoring_elsewhere");
    check_refusals();
}
