// Mistakes that a host can make, none of which may harm it or its context.
#include <math.h>

#include "client.h"

void null_arguments(void) {
    quipu_model *model = load("model.gguf"), *no_model = model;
    quipu_context *context = context_of(model, 16), *no_context = context;
    quipu_sampler *sampler, *no_sampler;
    quipu_detokenizer *stream, *no_stream;
    OK(quipu_sampler_create(model, NULL, &sampler, &error));
    OK(quipu_detokenizer_create(model, NULL, &stream, &error));
    check_context(context);

    quipu_token token = 0;
    size_t count;
    const char *text;
    const float *logits;
    float row[VOCAB_SIZE] = {0};
    quipu_model_info model_facts;
    quipu_context_info context_facts;
    quipu_metadata_value value;
    DEFAULTS(quipu_memory_part, memory_part);
    DEFAULTS(quipu_file_part, file_part);
    DEFAULTS(quipu_message, message);
    DEFAULTS(quipu_template_options, own);
    memory_part.len = own.source_len = 1;

    IS_NULL(quipu_model_load(NULL, 5, NULL, &no_model, &error), "path");
    IS_NULL(quipu_model_load(TEXT("model.gguf"), NULL, NULL, &error), "model");
    IS_NULL(quipu_model_load_memory(NULL, 1, NULL, &no_model, &error), "parts");
    IS_NULL(quipu_model_load_memory(&memory_part, 1, NULL, &no_model, &error), "data");
    IS_NULL(quipu_model_load_memory(&memory_part, 1, NULL, NULL, &error), "model");
    IS_NULL(quipu_model_load_descriptors(NULL, 1, NULL, &no_model, &error), "parts");
    IS_NULL(quipu_model_load_descriptors(&file_part, 1, NULL, NULL, &error), "model");
    IS_NULL(quipu_model_get_info(NULL, &model_facts, sizeof model_facts, &error), "model");
    IS_NULL(quipu_model_get_info(model, NULL, sizeof model_facts, &error), "info");
    IS_NULL(quipu_model_get_metadata(NULL, TEXT("a"), &value, sizeof value, &error), "model");
    IS_NULL(quipu_model_get_metadata(model, NULL, 1, &value, sizeof value, &error), "key");
    IS_NULL(quipu_model_get_metadata_at(NULL, 0, &value, sizeof value, &error), "model");
    IS_NULL(quipu_model_get_metadata_at(model, 0, NULL, sizeof value, &error), "value");
    IS_NULL(quipu_model_get_metadata_element(NULL, TEXT("a"), 0, &value, sizeof value, &error),
            "model");
    IS_NULL(quipu_model_get_metadata_element(model, NULL, 1, 0, &value, sizeof value, &error),
            "key");

    IS_NULL(quipu_tokenize(NULL, TEXT("a"), NULL, &token, 1, &count, &error), "model");
    IS_NULL(quipu_tokenize(model, NULL, 1, NULL, &token, 1, &count, &error), "text");
    IS_NULL(quipu_tokenize(model, TEXT("a"), NULL, NULL, 9, &count, &error), "tokens");
    IS_NULL(quipu_tokenize(model, TEXT("a"), NULL, &token, 1, NULL, &error), "token_count");
    IS_NULL(quipu_tokenize_messages(NULL, &message, 1, NULL, &token, 1, &count, &error), "model");
    IS_NULL(quipu_tokenize_messages(model, NULL, 1, NULL, &token, 1, &count, &error), "messages");
    IS_NULL(quipu_tokenize_messages(model, &message, 1, &own, &token, 1, &count, &error), "source");

    IS_NULL(quipu_context_create(NULL, NULL, &no_context, &error), "model");
    IS_NULL(quipu_context_create(model, NULL, NULL, &error), "context");
    IS_NULL(quipu_context_get_info(NULL, &context_facts, sizeof context_facts, &error), "context");
    IS_NULL(quipu_context_get_info(context, NULL, sizeof context_facts, &error), "info");
    IS_NULL(quipu_decode(NULL, &token, 1, NULL, &error), "context");
    IS_NULL(quipu_decode(context, NULL, 1, NULL, &error), "tokens");
    IS_NULL(quipu_context_get_logits(NULL, &logits, &count, &error), "context");
    IS_NULL(quipu_context_get_logits(context, NULL, &count, &error), "logits");
    IS_NULL(quipu_context_get_logits(context, &logits, NULL, &error), "count");
    IS_NULL(quipu_context_get_token_count(NULL, &count, &error), "context");
    IS_NULL(quipu_context_get_token_count(context, NULL, &error), "token_count");
    IS_NULL(quipu_context_truncate(NULL, 0, &error), "context");
    IS_NULL(quipu_context_clear(NULL, &error), "context");

    IS_NULL(quipu_sampler_create(NULL, NULL, &no_sampler, &error), "model");
    IS_NULL(quipu_sampler_create(model, NULL, NULL, &error), "sampler");
    IS_NULL(quipu_sample(NULL, context, &token, &error), "sampler");
    IS_NULL(quipu_sample(sampler, NULL, &token, &error), "context");
    IS_NULL(quipu_sample(sampler, context, NULL, &error), "token");
    IS_NULL(quipu_sample_logits(NULL, row, VOCAB_SIZE, &token, &error), "sampler");
    IS_NULL(quipu_sample_logits(sampler, NULL, VOCAB_SIZE, &token, &error), "logits");
    IS_NULL(quipu_sampler_reset(NULL, &error), "sampler");

    IS_NULL(quipu_detokenizer_create(NULL, NULL, &no_stream, &error), "model");
    IS_NULL(quipu_detokenizer_create(model, NULL, NULL, &error), "detokenizer");
    IS_NULL(quipu_detokenize(NULL, &token, 1, &text, &count, &error), "detokenizer");
    IS_NULL(quipu_detokenize(stream, NULL, 1, &text, &count, &error), "tokens");
    IS_NULL(quipu_detokenize(stream, &token, 1, NULL, &count, &error), "text");
    IS_NULL(quipu_detokenizer_finish(NULL, &text, &count, &error), "detokenizer");
    IS_NULL(quipu_detokenizer_finish(stream, &text, NULL, &error), "text_len");

    CHECK(!no_model && !no_context && !no_sampler && !no_stream);
    CHECK(quipu_decode(NULL, NULL, 0, NULL, NULL) == QUIPU_ERROR_INVALID_ARGUMENT);
    CHECK(!quipu_token_ends_generation(NULL, EOS));
    quipu_model_options_init(NULL, sizeof(quipu_model_options));
    quipu_model_free(NULL);
    quipu_context_free(NULL);
    quipu_sampler_free(NULL);
    quipu_detokenizer_free(NULL);

    CHECK(token_count(context) == 2);
    check_logits(context);
    quipu_detokenizer_free(stream);
    quipu_sampler_free(sampler);
    quipu_context_free(context);
    quipu_model_free(model);
}

void bad_values(void) {
    quipu_model *model = load("model.gguf");
    quipu_context *context = context_of(model, 16);
    quipu_sampler *sampler;
    quipu_token tokens[17] = {HELLO, WORLD}, token;
    OK(quipu_sampler_create(model, NULL, &sampler, &error));
    FAILS(quipu_sample(sampler, context, &token, &error), INVALID_ARGUMENT, "logits");
    FAILS(quipu_decode(context, tokens, 17, NULL, &error), CONTEXT_FULL, "17");

    check_context(context);
    FAILS(quipu_decode(context, tokens, 15, NULL, &error), CONTEXT_FULL, "16");
    FAILS(quipu_decode(context, (quipu_token[]){1, VOCAB_SIZE}, 2, NULL, &error), INVALID_ARGUMENT,
          "272");
    FAILS(quipu_decode(context, &token, 1, NULL, &error), INVALID_ARGUMENT, "4294967295");
    FAILS(quipu_decode(context, tokens, 0, NULL, &error), INVALID_ARGUMENT, "");
    FAILS(quipu_decode(context, tokens, (size_t)-1, NULL, &error), INVALID_ARGUMENT, "length");
    quipu_decode_options too_many = {sizeof too_many, 3};
    FAILS(quipu_decode(context, tokens, 2, &too_many, &error), INVALID_ARGUMENT, "3");
    FAILS(quipu_context_truncate(context, 3, &error), INVALID_ARGUMENT, "holds 2");

    // None of that has changed the context, which can still be filled to the brim.
    CHECK(token_count(context) == 2);
    check_logits(context);
    OK(quipu_decode(context, tokens, 14, NULL, &error));
    OK(quipu_sample(sampler, context, &token, &error));
    FAILS(quipu_decode(context, &token, 1, NULL, &error), CONTEXT_FULL, "16");
    check_context(context);

    REFUSES_OPTION(sampler, temperature, -1, "temperature");
    REFUSES_OPTION(sampler, top_p, 2, "top_p");
    REFUSES_OPTION(sampler, min_p, NAN, "min_p");
    REFUSES_OPTION(context, rope_scaling, 4, "rope_scaling");
    REFUSES_OPTION(context, rope_base, -1, "");
    REFUSES_OPTION(context, rope_factor, NAN, "");
    REFUSES_OPTION(context, threads, UINT32_MAX, "thread");
    REFUSES_OPTION(context, context_len, SIZE_MAX, "");
    REFUSES_OPTION(context, isa_len, 4, "isa is NULL");
    quipu_context *refused;
    quipu_context_options unknown = {.struct_size = sizeof unknown, .isa = "z80", .isa_len = 3};
    FAILS(quipu_context_create(model, &unknown, &refused, &error), INVALID_ARGUMENT, "z80");

    quipu_model *no_model;
    DEFAULTS(quipu_memory_part, part);
    FAILS(quipu_model_load_memory(&part, 0, NULL, &no_model, &error), INVALID_ARGUMENT,
          "part_count");
    FAILS(quipu_model_load("model.gguf", (size_t)-1, NULL, &no_model, &error), INVALID_ARGUMENT,
          "path_len");

    quipu_sampler_free(sampler);
    quipu_context_free(context);
    quipu_model_free(model);
}

// Frees the four handles in the given order, and uses those that are left after each.
static void free_in_order(const int order[4]) {
    quipu_model *model = load("model.gguf");
    quipu_context *context = context_of(model, 16);
    quipu_sampler *sampler;
    quipu_detokenizer *stream;
    OK(quipu_sampler_create(model, NULL, &sampler, &error));
    OK(quipu_detokenizer_create(model, NULL, &stream, &error));
    for (int step = 0; step < 4; step++) {
        if (order[step] == 0) quipu_model_free(model), model = NULL;
        if (order[step] == 1) quipu_context_free(context), context = NULL;
        if (order[step] == 2) quipu_sampler_free(sampler), sampler = NULL;
        if (order[step] == 3) quipu_detokenizer_free(stream), stream = NULL;

        quipu_token token = HELLO;
        const char *text;
        size_t len;
        if (model) CHECK(quipu_token_ends_generation(model, EOS));
        if (context) check_context(context);
        if (stream) {
            OK(quipu_detokenize(stream, &token, 1, &text, &len, &error));
            CHECK(same_text(text, len, "hello"));
        }
        if (sampler) {
            OK(quipu_sample_logits(sampler, (float[VOCAB_SIZE]){[7] = 99}, VOCAB_SIZE, &token,
                                   &error));
            CHECK(token == 7);
        }
    }
}

void free_order(void) {
    for (int a = 0; a < 4; a++) {
        for (int b = 0; b < 4; b++) {
            for (int c = 0; c < 4; c++) {
                if (a != b && a != c && b != c) free_in_order((int[]){a, b, c, 6 - a - b - c});
            }
        }
    }
}

size_t make_calls(const uint8_t *script, size_t len);

void random_calls(void) {
    enum { SCRIPTS = 400 };
    uint64_t state = 1;
    size_t successes = 0;
    for (int round = 0; round < SCRIPTS; round++) {
        uint8_t script[256];
        for (size_t i = 0; i < sizeof script; i++) {
            state = state * 6364136223846793005u + 1442695040888963407u;
            script[i] = (uint8_t)(state >> 56);
        }
        successes += make_calls(script, sizeof script);
    }
    // Setting up makes at most four.
    CHECK(successes > 6 * SCRIPTS);
}
