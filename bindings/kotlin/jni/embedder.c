// Turning texts into vectors.
#include "options.h"

static quipu_embed_options read_embed_options(Span record) {
    DEFAULTS(quipu_embed_options, options);
    GET_INTEGER(options, prefix, quipu_prefix);
    GET_TEXT(options, custom_prefix);
    GET_INTEGER(options, dimensions, size_t);
    GET_INTEGER(options, normalize, quipu_bool);
    GET_INTEGER(options, truncate, quipu_bool);
    return options;
}

NATIVE(jlong, embedderCreate, jlong model, jbyteArray bytes) {
    BEGIN;
    quipu_embedder_options options = read_embedder_options(call, bytes);
    quipu_embedder *embedder = NULL;
    TRY(quipu_embedder_create, POINTER(model), &options, &embedder);
    return finish_handle(call, embedder);
}

NATIVE(jbyteArray, embedderInfo, jlong embedder) {
    BEGIN;
    quipu_embedder_info info = {0};
    TRY(quipu_embedder_get_info, POINTER(embedder), &info, sizeof info);
    PUT_INTEGER(info, pooling);
    PUT_INTEGER(info, vector_len);
    PUT_INTEGER(info, token_limit);
    PUT_INTEGER(info, batch_len);
    PUT_INTEGER(info, threads);
    PUT_TEXT(info, isa);
    PUT_TEXT(info, query_prefix);
    PUT_TEXT(info, document_prefix);
    return finish_record(call);
}

NATIVE(jbyteArray, embed, jlong embedder, jbyteArray bytes, jobject listener) {
    BEGIN;
    Span record = copy_bytes(call, bytes);
    quipu_embed_options options = read_embed_options(record);
    options.progress = listener ? forward_progress : NULL;
    options.progress_user_data = &(Progress){call, listener};
    List texts = get_list(call, record, "texts", 1);
    quipu_embedder_info info = {0};
    TRY(quipu_embedder_get_info, POINTER(embedder), &info, sizeof info);
    bool shortened = options.dimensions && options.dimensions < info.vector_len;
    size_t floats = texts.count * (shortened ? options.dimensions : info.vector_len);
    float *vectors = allocate(call, floats, sizeof *vectors);
    size_t *token_counts = allocate(call, texts.count, sizeof *token_counts);
    TRY(quipu_embed, POINTER(embedder), (const char *const *)texts.items, texts.lens, texts.count,
        &options, vectors, floats, token_counts);
    put_array(call, "vectors", vectors, floats * sizeof *vectors);
    put_array(call, "token_counts", token_counts, texts.count * sizeof *token_counts);
    return finish_record(call);
}

NATIVE(jbyteArray, embedderSplit, jlong embedder, jbyteArray whole, jbyteArray bytes) {
    BEGIN;
    Span text = copy_bytes(call, whole), record = copy_bytes(call, bytes);
    quipu_embed_options embed_options = read_embed_options(record);
    DEFAULTS(quipu_split_options, options);
    GET_INTEGER(options, max_tokens, size_t);
    GET_INTEGER(options, overlap_tokens, size_t);
    // The guess saves a second pass unless the passages are tiny.
    size_t count = text.len / 64 + 1, *starts, *ends;
    do {
        size_t capacity = count;
        starts = allocate(call, capacity, sizeof *starts);
        ends = allocate(call, capacity, sizeof *ends);
        TRY(quipu_embedder_split, POINTER(embedder), text.data, text.len, &options, &embed_options,
            starts, ends, capacity, &count);
    } while (forgive(call, QUIPU_ERROR_BUFFER_TOO_SMALL));
    put_array(call, "starts", starts, count * sizeof *starts);
    put_array(call, "ends", ends, count * sizeof *ends);
    return finish_record(call);
}

NATIVE(void, embedderSetAdapters, jlong embedder, jbyteArray bytes) {
    BEGIN;
    Adapters list = read_adapters(call, bytes);
    TRY(quipu_embedder_set_adapters, POINTER(embedder), list.handles, list.scales, list.count);
    finish(call);
}

NATIVE_FREE(embedderFree, quipu_embedder_free)
