// Fails each large allocation of a job in turn.
#include "faults.h"

#ifdef __GLIBC__
enum { LONG_TEXT = 2 * LARGE, MANY_TOKENS = LONG_TEXT + 1, CONTEXT_LEN = 1400 };
static char long_text[LONG_TEXT];
static quipu_token many_tokens[MANY_TOKENS];

static quipu_status use_large_inputs(void) {
    quipu_status status;
    quipu_model *model = NULL;
    quipu_context *context = NULL;
    quipu_sampler *sampler = NULL;
    quipu_detokenizer *detokenizer = NULL;
    quipu_buffer *state = NULL;
    quipu_reply *reply;
    const char *text;
    size_t count, len;
    DEFAULTS(quipu_model_options, loading);
    loading.no_mmap = true;
    DEFAULTS(quipu_sampler_options, sampling);
    sampling.repeat_penalty = 1.5f;
    sampling.dry_multiplier = 1;
    sampling.repeat_last_n = sampling.dry_last_n = QUIPU_ALL_HISTORY;
    static const quipu_token biased[LARGE / 8];
    static const float biases[COUNT(biased)];
    sampling.logit_bias_tokens = biased;
    sampling.logit_bias_values = biases;
    sampling.logit_bias_count = COUNT(biased);

    TRY(quipu_model_load(TEXT("model.gguf"), &loading, &model, &error));
    TRY(quipu_tokenize(model, long_text, LONG_TEXT, NULL, many_tokens, MANY_TOKENS, &count, &error));
    TRY(quipu_detokenizer_create(model, NULL, &detokenizer, &error));
    TRY(quipu_detokenize(detokenizer, many_tokens, count, &text, &len, &error));
    CHECK(len == LONG_TEXT && memcmp(text, long_text, len) == 0);

    TRY(quipu_context_create(model, NULL, &context, &error));
    DEFAULTS(quipu_decode_options, every_row);
    every_row.logits_rows = CONTEXT_LEN;
    TRY(quipu_decode(context, many_tokens, CONTEXT_LEN, &every_row, &error));
    TRY(quipu_sampler_create(model, &sampling, &sampler, &error));
    TRY(quipu_sampler_set_history(sampler, many_tokens, count, &error));
    TRY(quipu_sample(sampler, context, &(quipu_token){0}, &error));

    TRY(quipu_context_save_memory(context, &state, &error));
    text = quipu_buffer_data(state, &len);
    TRY(quipu_context_restore_memory(context, text, len, &error));
    quipu_request_options request = request_of(sampler, 4);
    TRY(quipu_submit(context, many_tokens, CONTEXT_LEN, &request, &reply, &error));
    TRY(finish(reply));
done:
    quipu_buffer_free(state);
    quipu_detokenizer_free(detokenizer);
    quipu_sampler_free(sampler);
    quipu_context_free(context);
    quipu_model_free(model);
    return status;
}

static quipu_status embed_large_inputs(void) {
    enum { TEXTS = 1400, MOST_PASSAGES = LONG_TEXT / 8 };
    static size_t starts[MOST_PASSAGES], ends[MOST_PASSAGES], lens[TEXTS];
    static const char *texts[TEXTS];
    static float vectors[TEXTS * VECTOR_LEN];
    for (size_t i = 0; i < TEXTS; i++) texts[i] = long_text + i, lens[i] = 1;

    quipu_status status;
    quipu_model *model = NULL;
    quipu_embedder *embedder = NULL;
    size_t count;
    DEFAULTS(quipu_split_options, cutting);
    cutting.max_tokens = 20;
    TRY(quipu_model_load(TEXT("embedding.gguf"), NULL, &model, &error));
    TRY(quipu_split(model, long_text, LONG_TEXT, &cutting, starts, ends, MOST_PASSAGES, &count,
                    &error));
    TRY(quipu_embedder_create(model, NULL, &embedder, &error));
    TRY(quipu_embed(embedder, texts, lens, TEXTS, NULL, vectors, COUNT(vectors), NULL, &error));
done:
    quipu_embedder_free(embedder);
    quipu_model_free(model);
    return status;
}

static quipu_status use_large_files(void) {
    quipu_status status;
    quipu_model *model = NULL;
    quipu_adapter *adapter = NULL;
    DEFAULTS(quipu_quantize_options, options);
    options.threads = 2;
    size_t count;
    TRY(quipu_quantize(TEXT("large.gguf"), TEXT("small.gguf"), TEXT("Q8_0"), &options, &error));
    TRY(quipu_model_load(TEXT("small.gguf"), NULL, &model, &error));
    TRY(quipu_tokenize(model, TEXT("hello"), NULL, many_tokens, MANY_TOKENS, &count, &error));
    TRY(quipu_adapter_load(model, TEXT("large-adapter.gguf"), NULL, &adapter, &error));
done:
    quipu_adapter_free(adapter);
    quipu_model_free(model);
    return status;
}

static quipu_status use_many_layers(void) {
    quipu_status status;
    quipu_model *model = NULL;
    quipu_context *context = NULL;
    TRY(quipu_model_load(TEXT("deep.gguf"), NULL, &model, &error));
    TRY(quipu_context_create(model, NULL, &context, &error));
    TRY(quipu_decode(context, &(quipu_token){HELLO}, 1, NULL, &error));
done:
    quipu_context_free(context);
    quipu_model_free(model);
    return status;
}

static quipu_status submit_many_requests(void) {
    static quipu_reply *replies[1500];
    quipu_status status = QUIPU_OK;
    quipu_model *model = NULL;
    quipu_context *context = NULL;
    quipu_sampler *sampler = NULL;
    size_t count = 0;
    TRY(quipu_model_load(TEXT("model.gguf"), NULL, &model, &error));
    TRY(quipu_context_create(model, NULL, &context, &error));
    TRY(quipu_sampler_create(model, NULL, &sampler, &error));
    quipu_request_options request = request_of(sampler, 1);
    OK(quipu_context_pause(context, &error));
    for (; count < COUNT(replies); count++) {
        TRY(quipu_submit(context, &(quipu_token){HELLO}, 1, &request, &replies[count], &error));
    }
    OK(quipu_context_resume(context, &error));
    while (count > 0) TRY(finish(replies[--count]));
done:
    while (count > 0) quipu_reply_free(replies[--count]);
    quipu_sampler_free(sampler);
    quipu_context_free(context);
    quipu_model_free(model);
    return status;
}

void failing_allocations(void) {
    // Short words, and then one that is as long as all of those.
    for (size_t i = 0; i < LONG_TEXT; i++) {
        long_text[i] = i < LONG_TEXT / 2 && i % 6 == 0 ? ' ' : "hello"[i % 5];
    }
    fail_each(LARGE_ALLOCATIONS, use_large_inputs, QUIPU_ERROR_OUT_OF_MEMORY);
    fail_each(LARGE_ALLOCATIONS, embed_large_inputs, QUIPU_ERROR_OUT_OF_MEMORY);
    fail_each(LARGE_ALLOCATIONS, use_large_files, QUIPU_ERROR_OUT_OF_MEMORY);
    fail_each(LARGE_ALLOCATIONS, use_many_layers, QUIPU_ERROR_OUT_OF_MEMORY);
    fail_each(LARGE_ALLOCATIONS, submit_many_requests, QUIPU_ERROR_OUT_OF_MEMORY);
}
#endif
