// Loading models and adapters, and what a model tells.
#include "options.h"

// A path, or else parts of open files.
typedef struct {
    Span path;
    quipu_file_part *parts;
    size_t part_count;
} Source;

static Source read_source(Call *call, jbyteArray bytes) {
    Span whole = copy_bytes(call, bytes);
    List parts = get_list(call, whole, "parts", 1);
    Source source = {get_text(whole, "path"), NULL, parts.count};
    source.parts = allocate(call, parts.count, sizeof *source.parts);
    for (size_t i = 0; is_ok(call) && i < parts.count; i++) {
        Span record = {parts.items[i], parts.lens[i]};
        DEFAULTS(quipu_file_part, part);
        GET_INTEGER(part, descriptor, int64_t);
        GET_INTEGER(part, offset, uint64_t);
        GET_INTEGER(part, len, uint64_t);
        source.parts[i] = part;
    }
    return source;
}

NATIVE(jlong, modelLoad, jbyteArray from, jbyteArray bytes, jobject listener) {
    BEGIN;
    Source source = read_source(call, from);
    Span record = copy_bytes(call, bytes);
    DEFAULTS(quipu_model_options, options);
    GET_INTEGER(options, no_mmap, quipu_bool);
    GET_INTEGER(options, mlock, quipu_bool);
    GET_INTEGER(options, vocab_only, quipu_bool);
    GET_INTEGER(options, header_only, quipu_bool);
    GET_TEXT(options, pre_tokenizer);
    options.progress = listener ? forward_progress : NULL;
    options.progress_user_data = &(Progress){call, listener};

    quipu_model *model = NULL;
    if (source.path.data) TRY(quipu_model_load, source.path.data, source.path.len, &options, &model);
    else TRY(quipu_model_load_descriptors, source.parts, source.part_count, &options, &model);
    if (call->threw) quipu_model_free(model), model = NULL;
    return finish_handle(call, model);
}

NATIVE(void, modelWarmUp, jlong model, jobject listener) {
    BEGIN;
    Progress progress = {call, listener};
    TRY(quipu_model_warm_up, POINTER(model), listener ? forward_progress : NULL, &progress);
    finish(call);
}

NATIVE(jbyteArray, modelInfo, jlong model) {
    BEGIN;
    quipu_model_info info = {0};
    TRY(quipu_model_get_info, POINTER(model), &info, sizeof info);
    PUT_TEXT(info, architecture);
    PUT_INTEGER(info, vocab_size);
    PUT_INTEGER(info, trained_context_len);
    PUT_INTEGER(info, embedding_len);
    PUT_INTEGER(info, layer_count);
    PUT_INTEGER(info, metadata_count);
    PUT_INTEGER(info, parameter_count);
    PUT_INTEGER(info, weight_bytes);
    PUT_INTEGER(info, bos_token);
    PUT_INTEGER(info, eos_token);
    PUT_INTEGER(info, can_generate);
    PUT_INTEGER(info, pooling);
    return finish_record(call);
}

// With no key, `index` is an entry's. With one, it is an element's, or negative for the whole value.
NATIVE(jbyteArray, modelMetadata, jlong model, jbyteArray key, jint index) {
    BEGIN;
    Span name = copy_bytes(call, key);
    quipu_metadata_value value = {0};
    if (!key)
        TRY(quipu_model_get_metadata_at, POINTER(model), (size_t)index, &value, sizeof value);
    else if (index < 0)
        TRY(quipu_model_get_metadata, POINTER(model), name.data, name.len, &value, sizeof value);
    else
        TRY(quipu_model_get_metadata_element, POINTER(model), name.data, name.len, (size_t)index,
            &value, sizeof value);
    PUT_INTEGER(value, value_type);
    PUT_TEXT(value, key);
    PUT_INTEGER(value, uint_value);
    PUT_INTEGER(value, int_value);
    PUT_REAL(value, float_value);
    PUT_INTEGER(value, bool_value);
    PUT_TEXT(value, text);
    PUT_INTEGER(value, array_len);
    return finish_record(call);
}

NATIVE(jbyteArray, modelIdentity, jlong model) {
    BEGIN;
    uint8_t identity[QUIPU_IDENTITY_LEN] = {0};
    TRY(quipu_model_get_identity, POINTER(model), identity);
    return finish_bytes(call, identity, sizeof identity);
}

NATIVE(jbyteArray, modelSampling, jlong model) {
    BEGIN;
    quipu_sampler_options options = {0};
    TRY(quipu_sampler_options_init_for_model, POINTER(model), &options, sizeof options);
    put_sampler_options(call, options);
    return finish_record(call);
}

NATIVE(jintArray, tokenize, jlong model, jbyteArray bytes, jbyteArray settings) {
    BEGIN;
    Span text = copy_bytes(call, bytes), record = copy_bytes(call, settings);
    DEFAULTS(quipu_tokenize_options, options);
    GET_INTEGER(options, add_special, quipu_bool);
    GET_INTEGER(options, parse_special, quipu_bool);
    RETURN_TOKENS(text.len, quipu_tokenize, POINTER(model), text.data, text.len, &options)
}

NATIVE(jbyteArray, tokenBytes, jlong model, jint token) {
    BEGIN;
    const uint8_t *bytes = NULL;
    size_t len = 0;
    TRY(quipu_token_get_bytes, POINTER(model), (quipu_token)token, &bytes, &len);
    return finish_bytes(call, bytes, len);
}

NATIVE(jboolean, tokenEndsGeneration, jlong model, jint token) {
    (void)env, (void)native;
    return quipu_token_ends_generation(POINTER(model), (quipu_token)token) != 0;
}

NATIVE(jbyteArray, renderTemplate, jlong model, jbyteArray chat_template, jbyteArray variables) {
    BEGIN;
    Span source = copy_bytes(call, chat_template), json = copy_bytes(call, variables);
    quipu_buffer *text = NULL;
    TRY(quipu_render_template, POINTER(model), source.data, source.len, json.data, json.len, &text);
    return finish_buffer(call, text);
}

NATIVE_FREE(modelFree, quipu_model_free)

NATIVE(jlong, adapterLoad, jlong model, jbyteArray from) {
    BEGIN;
    Source source = read_source(call, from);
    quipu_adapter *adapter = NULL;
    if (source.path.data)
        TRY(quipu_adapter_load, POINTER(model), source.path.data, source.path.len, NULL, &adapter);
    else
        TRY(quipu_adapter_load_descriptors, POINTER(model), source.parts, source.part_count, NULL,
            &adapter);
    return finish_handle(call, adapter);
}

NATIVE(jbyteArray, adapterIdentity, jlong adapter) {
    BEGIN;
    uint8_t identity[QUIPU_IDENTITY_LEN] = {0};
    TRY(quipu_adapter_get_identity, POINTER(adapter), identity);
    return finish_bytes(call, identity, sizeof identity);
}

NATIVE_FREE(adapterFree, quipu_adapter_free)
