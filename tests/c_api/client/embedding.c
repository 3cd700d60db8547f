// Embedders and the splitter.
#include <math.h>

#include "replies.h"

static const char *const texts[] = {"hello world", "", "the end"};
static const size_t lens[] = {11, 0, 7};
enum { TEXTS = COUNT(texts), FLOATS = TEXTS * VECTOR_LEN };

quipu_embedder *embedder_of(const quipu_model *model, size_t token_limit) {
    DEFAULTS(quipu_embedder_options, options);
    options.token_limit = token_limit;
    quipu_embedder *embedder;
    OK(quipu_embedder_create(model, &options, &embedder, &error));
    return embedder;
}

void check_vectors(quipu_embedder *embedder, const quipu_embed_options *options, const char *path) {
    float vectors[FLOATS];
    size_t len;
    char *expected = read_file(path, &len);
    OK(quipu_embed(embedder, texts, lens, TEXTS, options, vectors, len / sizeof *vectors, NULL,
                   &error));
    CHECK(memcmp(vectors, expected, len) == 0);
    free(expected);
}

typedef struct {
    float heard[16], limit;
    size_t count;
} Progress;

static quipu_bool hear(void *user_data, float fraction) {
    Progress *progress = user_data;
    CHECK(progress->count < COUNT(progress->heard));
    progress->heard[progress->count++] = fraction;
    return fraction < progress->limit;
}

// The embedder takes one text in a pass.
static void check_progress(quipu_embedder *embedder, const char *expected) {
    DEFAULTS(quipu_embed_options, options);
    Progress progress = {.limit = 0.1f};
    options.progress = hear;
    options.progress_user_data = &progress;
    float vectors[FLOATS] = {0};
    FAILS(quipu_embed(embedder, texts, lens, TEXTS, &options, vectors, FLOATS, NULL, &error),
          CANCELLED, "cancelled");
    CHECK(progress.count == 2 && vectors[0] == 0);

    progress = (Progress){.limit = 2};
    check_vectors(embedder, &options, expected);
    CHECK(progress.count == TEXTS + 1 && progress.heard[0] == 0 && progress.heard[TEXTS] == 1);
    for (size_t i = 0; i < TEXTS; i++) CHECK(progress.heard[i] < progress.heard[i + 1]);
}

void long_texts(void) {
    static quipu_token tokens[TRAINED_LEN + 1];
    const quipu_token *text = prompt_of(1, tokens, COUNT(tokens));
    const char *const paths[] = {"model.gguf", "long-embedding.gguf"};
    for (size_t path = 0; path < COUNT(paths); path++) {
        quipu_model *model = load(paths[path]);
        quipu_embedder *embedders[2];
        for (size_t i = 0; i < COUNT(embedders); i++) {
            DEFAULTS(quipu_embedder_options, options);
            options.pooling = QUIPU_POOLING_MEAN, options.token_limit = TRAINED_LEN, options.batch_len = i * 77;
            OK(quipu_embedder_create(model, &options, &embedders[i], &error));
        }
        const size_t counts[] = {511, 512, 513, 5000, COUNT(tokens)};
        float vectors[2][VECTOR_LEN];
        for (const size_t *count = counts; *count <= TRAINED_LEN; count++) {
            for (size_t i = 0, computed; i < COUNT(embedders); i++) {
                OK(quipu_embed_tokens(embedders[i], &text, count, 1, NULL, vectors[i], VECTOR_LEN, &computed, &error));
                CHECK(computed == *count);
            }
            CHECK(memcmp(vectors[0], vectors[1], sizeof *vectors) == 0);
        }
        FAILS(quipu_embed_tokens(embedders[0], &text, &counts[4], 1, NULL, vectors[0], VECTOR_LEN, NULL, &error),
              CONTEXT_FULL, "8193 tokens, but the model's limit is 8192");
        for (size_t i = 0; i < COUNT(embedders); i++) quipu_embedder_free(embedders[i]);
        quipu_model_free(model);
    }
}

void embedding(void) {
    quipu_model *model = load("embedding.gguf");
    quipu_model_info facts;
    OK(quipu_model_get_info(model, &facts, sizeof facts, &error));
    CHECK(!facts.can_generate && facts.pooling == QUIPU_POOLING_MEAN);
    quipu_context *context;
    FAILS(quipu_context_create(model, NULL, &context, &error), INVALID_ARGUMENT, "embedding model");

    quipu_embedder *embedder, *by_last;
    OK(quipu_embedder_create(model, NULL, &embedder, &error));
    quipu_embedder_options setup = {sizeof setup, QUIPU_POOLING_LAST, 20, 3, 1, 0, TEXT("scalar"), NULL,
                                    NULL};
    OK(quipu_embedder_create(model, &setup, &by_last, &error));
    quipu_model_free(model);

    quipu_embedder_info info;
    OK(quipu_embedder_get_info(embedder, &info, sizeof info, &error));
    CHECK(info.pooling == QUIPU_POOLING_MEAN && info.vector_len == VECTOR_LEN);
    CHECK(info.token_limit == 256 && info.threads > 0);
    CHECK(same_text(info.query_prefix, info.query_prefix_len, "Q:"));
    CHECK(same_text(info.document_prefix, info.document_prefix_len, "D:"));
    OK(quipu_embedder_get_info(by_last, &info, sizeof info, &error));
    CHECK(info.pooling == QUIPU_POOLING_LAST && info.token_limit == 20 && info.batch_len == 3);
    CHECK(info.threads == 1 && same_text(info.isa, info.isa_len, "scalar"));
    check_vectors(by_last, NULL, "last.vectors");
    check_progress(by_last, "last.vectors");
    quipu_embedder_free(by_last);

    DEFAULTS(quipu_embed_options, options);
    check_vectors(embedder, NULL, "default.vectors");
    check_vectors(embedder, &options, "default.vectors");
    check_vectors(embedder, &(quipu_embed_options){.struct_size = 4}, "default.vectors");
    options.prefix = QUIPU_PREFIX_DOCUMENT;
    check_vectors(embedder, &options, "document.vectors");
    options.prefix = QUIPU_PREFIX_QUERY;
    options.dimensions = 5;
    options.normalize = false;
    check_vectors(embedder, &options, "short-query.vectors");
    options = (quipu_embed_options){sizeof options, QUIPU_PREFIX_CUSTOM, TEXT("D:"), 0, true, false, NULL, NULL};
    check_vectors(embedder, &options, "document.vectors");

    quipu_token tokens[6];
    size_t count, counts[TEXTS];
    float vectors[FLOATS], from_tokens[VECTOR_LEN];
    OK(quipu_embed(embedder, texts, lens, TEXTS, &options, vectors, FLOATS, counts, &error));
    CHECK(counts[0] == 6 && counts[1] == 4);
    FAILS(quipu_embedder_tokenize(embedder, TEXT("hello world"), &options, NULL, 0, &count, &error),
          BUFFER_TOO_SMALL, "6 tokens");
    OK(quipu_embedder_tokenize(embedder, TEXT("hello world"), &options, tokens, 6, &count, &error));
    CHECK(memcmp(tokens, (quipu_token[]){BOS, 'D', ':', HELLO, WORLD, EOS}, sizeof tokens) == 0);
    OK(quipu_embed_tokens(embedder, (const quipu_token *[]){tokens}, &count, 1, NULL, from_tokens,
                          VECTOR_LEN, NULL, &error));
    CHECK(memcmp(vectors, from_tokens, sizeof from_tokens) == 0);
    OK(quipu_embed(embedder, NULL, NULL, 0, NULL, NULL, 0, NULL, &error));
    quipu_embedder_free(embedder);
}

void embedding_misuse(void) {
    quipu_model *model = load("model.gguf");
    quipu_embedder *embedder;
    FAILS(quipu_embedder_create(model, NULL, &embedder, &error), INVALID_ARGUMENT, "pooling");
    CHECK(embedder == NULL);
    REFUSES_OPTION(embedder, pooling, 4, "pooling is 4");
    REFUSES_OPTION(embedder, isa_len, 4, "isa is NULL");
    IS_NULL(quipu_embedder_create(NULL, NULL, &embedder, &error), "model");
    IS_NULL(quipu_embedder_create(model, NULL, NULL, &error), "embedder");
    quipu_model_free(model);

    model = load("embedding.gguf");
    REFUSES_OPTION(embedder, threads, UINT32_MAX, "thread");
    embedder = embedder_of(model, 8);
    float vectors[FLOATS] = {NAN};
    size_t counts[TEXTS] = {99}, count;
    quipu_embedder_info info;
    DEFAULTS(quipu_embed_options, options);
#define EMBED(texts, lens, count) \
    quipu_embed(embedder, texts, lens, count, &options, vectors, FLOATS, counts, &error)
#define EMBED_SECOND(text, len) EMBED(((const char *[]){"a", text}), ((size_t[]){1, len}), 2)
    IS_NULL(quipu_embedder_get_info(NULL, &info, sizeof info, &error), "embedder");
    IS_NULL(quipu_embedder_get_info(embedder, NULL, sizeof info, &error), "info");
    IS_NULL(quipu_embedder_tokenize(NULL, TEXT("a"), NULL, NULL, 0, &count, &error), "embedder");
    IS_NULL(quipu_embed(NULL, texts, lens, 1, NULL, vectors, FLOATS, NULL, &error), "embedder");
    IS_NULL(quipu_embed(embedder, texts, lens, 1, NULL, NULL, FLOATS, NULL, &error), "vectors");
    IS_NULL(EMBED(NULL, lens, 1), "texts");
    IS_NULL(EMBED(texts, NULL, 1), "text_lens");
    IS_NULL(EMBED_SECOND(NULL, 1), "texts[1]");
    FAILS(EMBED(texts, lens, SIZE_MAX), INVALID_ARGUMENT, "impossible length");
    FAILS(EMBED_SECOND("b\xff", 2), INVALID_ARGUMENT, "texts[1] is not UTF-8 at byte 1");
    FAILS(EMBED_SECOND("1234567", 7), CONTEXT_FULL, "texts[1]: the text has 9 tokens");
    FAILS(quipu_embed(embedder, texts, lens, 2, NULL, vectors, 127, counts, &error),
          BUFFER_TOO_SMALL, "128 floats");
    FAILS(quipu_embed_tokens(embedder, (const quipu_token *[]){(quipu_token[]){VOCAB_SIZE}},
                             (size_t[]){1}, 1, NULL, vectors, FLOATS, counts, &error),
          INVALID_ARGUMENT, "272");
    options.dimensions = VECTOR_LEN + 1;
    FAILS(EMBED(texts, lens, 1), INVALID_ARGUMENT, "65 dimensions");
    options = (quipu_embed_options){.struct_size = sizeof options, .prefix = 4};
    FAILS(EMBED(texts, lens, 1), INVALID_ARGUMENT, "prefix is 4");
    options = (quipu_embed_options){sizeof options, QUIPU_PREFIX_NONE, TEXT("a"), 0, true, true, NULL, NULL};
    FAILS(EMBED(texts, lens, 1), INVALID_ARGUMENT, "QUIPU_PREFIX_CUSTOM");
    CHECK(isnan(vectors[0]) && counts[0] == 99);

    options.custom_prefix_len = 0;
    OK(EMBED_SECOND("1234567", 7));
    CHECK(counts[0] == 3 && counts[1] == 8);
    check_vectors(embedder, NULL, "default.vectors");
    quipu_embedder_free(embedder);
    quipu_embedder_free(NULL);
    quipu_model_free(model);
}

void splitting(void) {
    quipu_model *model = load("embedding.gguf");
    quipu_embedder *embedder = embedder_of(model, 8);
    size_t starts[4], ends[4], count;
    DEFAULTS(quipu_split_options, options);
#define STORY TEXT(" 12 34\n\né 6\n")
#define SPLIT(capacity) quipu_split(model, STORY, &options, starts, ends, capacity, &count, &error)
    OK(SPLIT(4));
    CHECK(count == 1 && starts[0] == 1 && ends[0] == 12);
    options.max_tokens = 6;
    FAILS(SPLIT(1), BUFFER_TOO_SMALL, "2 passages");
    CHECK(count == 2 && ends[0] == 12);
    OK(SPLIT(2));
    CHECK(count == 2 && starts[0] == 1 && ends[0] == 6 && starts[1] == 8 && ends[1] == 12);
    options.overlap_tokens = 2;
    OK(SPLIT(4));
    CHECK(starts[1] == 4);
    options.overlap_tokens = 6;
    FAILS(SPLIT(4), INVALID_ARGUMENT, "overlap_tokens");
    OK(quipu_split(model, NULL, 0, NULL, NULL, NULL, 0, &count, &error));
    CHECK(count == 0);

    // By default, two special tokens leave 254 of the trained 256.
    char digits[255];
    memset(digits, '1', sizeof digits);
    OK(quipu_split(model, digits, sizeof digits, NULL, starts, ends, 4, &count, &error));
    CHECK(count == 2 && ends[0] == 254);

    // Two special tokens and a prefix of two leave four of the eight.
    OK(quipu_embedder_split(embedder, STORY, NULL, NULL, starts, ends, 4, &count, &error));
    CHECK(count == 2 && ends[0] == 6);
    DEFAULTS(quipu_embed_options, as_query);
    as_query.prefix = QUIPU_PREFIX_QUERY;
    OK(quipu_embedder_split(embedder, STORY, NULL, &as_query, starts, ends, 4, &count, &error));
    CHECK(count == 3 && ends[0] == 3);

    IS_NULL(quipu_split(NULL, STORY, NULL, starts, ends, 4, &count, &error), "model");
    IS_NULL(quipu_split(model, NULL, 1, NULL, starts, ends, 4, &count, &error), "text");
    IS_NULL(quipu_split(model, STORY, NULL, NULL, ends, 4, &count, &error), "starts");
    IS_NULL(quipu_split(model, STORY, NULL, starts, NULL, 4, &count, &error), "ends");
    IS_NULL(quipu_split(model, STORY, NULL, starts, ends, 4, NULL, &error), "passage_count");
    IS_NULL(quipu_embedder_split(NULL, STORY, NULL, NULL, starts, ends, 4, &count, &error),
            "embedder");
    quipu_embedder_free(embedder);
    quipu_model_free(model);
}
