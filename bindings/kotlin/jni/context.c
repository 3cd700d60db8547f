// A context: its control, and its sequences of tokens.
#include "options.h"

NATIVE(jlong, contextCreate, jlong model, jbyteArray bytes) {
    BEGIN;
    quipu_context_options options = read_context_options(call, bytes);
    quipu_context *context = NULL;
    TRY(quipu_context_create, POINTER(model), &options, &context);
    return finish_handle(call, context);
}

NATIVE(jbyteArray, contextInfo, jlong context) {
    BEGIN;
    quipu_context_info info = {0};
    TRY(quipu_context_get_info, POINTER(context), &info, sizeof info);
    PUT_INTEGER(info, parallel);
    PUT_INTEGER(info, context_len);
    PUT_INTEGER(info, batch_len);
    PUT_TEXT(info, isa);
    return finish_record(call);
}

NATIVE(jbyteArray, contextStats, jlong context) {
    BEGIN;
    quipu_stats stats = {0};
    TRY(quipu_context_get_stats, POINTER(context), &stats, sizeof stats);
    PUT_INTEGER(stats, paused);
    PUT_INTEGER(stats, cache_bytes);
    PUT_INTEGER(stats, passes);
    PUT_REAL(stats, pass_seconds);
    PUT_INTEGER(stats, computed_tokens);
    PUT_INTEGER(stats, reused_tokens);
    PUT_INTEGER(stats, generated_tokens);
    PUT_INTEGER(stats, drafted_tokens);
    PUT_INTEGER(stats, accepted_tokens);
    PUT_INTEGER(stats, requests);
    PUT_INTEGER(stats, decode_total);
    PUT_INTEGER(stats, decode_done);
    PUT_INTEGER(stats, decode_reused);
    PUT_INTEGER(stats, threads);
    PUT_INTEGER(stats, batch_threads);
    return finish_record(call);
}

NATIVE_ACTION(contextCancel, quipu_context_cancel)
NATIVE_ACTION(contextPause, quipu_context_pause)
NATIVE_ACTION(contextResume, quipu_context_resume)
NATIVE_ACTION(contextWarmUp, quipu_context_warm_up)
NATIVE_WITH_NUMBER(contextSetRateCap, quipu_context_set_rate_cap, jfloat, float)
NATIVE_WITH_NUMBER(contextTrim, quipu_context_trim, jint, quipu_trim)
NATIVE_FREE(contextFree, quipu_context_free)

NATIVE(void, contextSetThreads, jlong context, jint threads, jint batch_threads) {
    BEGIN;
    TRY(quipu_context_set_threads, POINTER(context), (uint32_t)threads, (uint32_t)batch_threads);
    finish(call);
}

NATIVE(void, contextSetAdapters, jlong context, jbyteArray bytes) {
    BEGIN;
    Adapters list = read_adapters(call, bytes);
    TRY(quipu_context_set_adapters, POINTER(context), list.handles, list.scales, list.count);
    finish(call);
}

NATIVE(void, decode, jlong context, jintArray array, jint logits_rows) {
    BEGIN;
    Span tokens = copy_tokens(call, array);
    DEFAULTS(quipu_decode_options, options);
    options.logits_rows = (uint32_t)logits_rows;
    TRY(quipu_decode, POINTER(context), tokens.data, tokens.len, &options);
    finish(call);
}

NATIVE(void, decodeMany, jlong context, jbyteArray bytes) {
    BEGIN;
    Span record = copy_bytes(call, bytes);
    Span sequences = get_array(record, "sequences", sizeof(quipu_sequence));
    List tokens = get_list(call, record, "tokens", sizeof(quipu_token));
    TRY(quipu_decode_many, POINTER(context), sequences.data,
        (const quipu_token *const *)tokens.items, tokens.lens, tokens.count, NULL);
    finish(call);
}

NATIVE(jfloatArray, contextLogits, jlong context) {
    BEGIN;
    const float *logits = NULL;
    size_t count = 0;
    TRY(quipu_context_get_logits, POINTER(context), &logits, &count);
    return finish_floats(call, logits, count);
}

NATIVE(jintArray, contextTokens, jlong context) {
    BEGIN;
    const quipu_token *tokens = NULL;
    size_t count = 0;
    TRY(quipu_context_get_tokens, POINTER(context), &tokens, &count);
    return finish_tokens(call, tokens, count);
}

NATIVE(jint, contextShift, jlong context, jint keep, jint drop) {
    BEGIN;
    size_t dropped = 0;
    TRY(quipu_context_shift, POINTER(context), (size_t)keep, (size_t)drop, &dropped);
    finish(call);
    return (jint)dropped;
}

NATIVE_GIVING_NUMBER(contextTokenCount, quipu_context_get_token_count, size_t)
NATIVE_WITH_NUMBER(contextTruncate, quipu_context_truncate, jint, size_t)
NATIVE_ACTION(contextClear, quipu_context_clear)
NATIVE_GIVING_NUMBER(contextNewSequence, quipu_context_new_sequence, quipu_sequence)
NATIVE_GIVING_NUMBER(contextFork, quipu_context_fork, quipu_sequence)
NATIVE_GIVING_NUMBER(contextSelected, quipu_context_get_selected, quipu_sequence)
NATIVE_WITH_NUMBER(contextSelect, quipu_context_select, jlong, quipu_sequence)
NATIVE_WITH_NUMBER(contextRemoveSequence, quipu_context_remove_sequence, jlong, quipu_sequence)
NATIVE_WITH_BYTES(contextSave, quipu_context_save)
NATIVE_GIVING_BUFFER(contextSaveMemory, quipu_context_save_memory)
NATIVE_WITH_BYTES(contextRestore, quipu_context_restore)
NATIVE_WITH_BYTES(contextRestoreMemory, quipu_context_restore_memory)
