// Starting a reply from tokens, and pulling any reply's events.
#include "record.h"

NATIVE(jlong, submit, jlong context, jintArray array, jbyteArray bytes) {
    BEGIN;
    Span prompt = copy_tokens(call, array), record = copy_bytes(call, bytes);
    DEFAULTS(quipu_request_options, options);
    GET_INTEGER(options, max_tokens, uint32_t);
    GET_HANDLE(options, sampler);
    GET_TEXTS(options, stop, stop);
    GET_ARRAY(options, checkpoints, checkpoint_count);
    GET_INTEGER(options, priority, int32_t);
    GET_INTEGER(options, speculate, quipu_bool);
    GET_INTEGER(options, shift, quipu_bool);
    GET_INTEGER(options, keep, uint32_t);
    GET_INTEGER(options, log_probabilities, quipu_bool);
    GET_INTEGER(options, top_count, uint32_t);
    GET_INTEGER(options, show_special, quipu_bool);
    GET_INTEGER(options, ignore_end, quipu_bool);
    quipu_reply *reply = NULL;
    TRY(quipu_submit, POINTER(context), prompt.data, prompt.len, &options, &reply);
    return finish_handle(call, reply);
}

static void put_summary(Call *call, const quipu_reply *reply) {
    quipu_summary summary = {0};
    TRY(quipu_reply_get_summary, reply, &summary, sizeof summary);
    PUT_INTEGER(summary, finish);
    PUT_INTEGER(summary, seed);
    PUT_REAL(summary, queue_seconds);
    PUT_REAL(summary, prompt_seconds);
    PUT_REAL(summary, generation_seconds);
    PUT_INTEGER(summary, prompt_tokens);
    PUT_INTEGER(summary, reused_tokens);
    PUT_INTEGER(summary, generated_tokens);
    PUT_INTEGER(summary, reasoning_tokens);
    PUT_INTEGER(summary, drafted_tokens);
    PUT_INTEGER(summary, accepted_tokens);
    PUT_INTEGER(summary, dropped_tokens);
    PUT_INTEGER(summary, dropped_messages);
    PUT_INTEGER(summary, cut_off);
    PUT_INTEGER(summary, from_answer_cache);
    PUT_TEXT(summary, answer_key);
    PUT_TEXT(summary, answer_cache_error);
    PUT_INTEGER(summary, answer_cache_status);
}

// NULL if there is no event yet, or one from a newer library.
NATIVE(jbyteArray, replyNext, jlong reply, jboolean waits) {
    BEGIN;
    quipu_event event = {0};
    TRY(quipu_reply_next, POINTER(reply), waits ? QUIPU_NO_LIMIT : 0, &event, sizeof event);
    PUT_INTEGER(event, kind);
    switch (event.kind) {
    case QUIPU_EVENT_PROGRESS:
        PUT_INTEGER(event, prompt_total);
        PUT_INTEGER(event, prompt_done);
        PUT_INTEGER(event, prompt_reused);
        break;
    case QUIPU_EVENT_TEXT:
    case QUIPU_EVENT_REASONING:
        PUT_TEXT(event, text);
        PUT_ARRAY(event, tokens, event.token_count);
        PUT_ARRAY(event, log_probabilities, event.token_count);
        PUT_ARRAY(event, top_tokens, event.token_count * event.top_count);
        PUT_ARRAY(event, top_log_probabilities, event.token_count * event.top_count);
        break;
    case QUIPU_EVENT_TOOL_CALL:
        PUT_TEXT(event, call_id);
        PUT_TEXT(event, tool_name);
        PUT_TEXT(event, arguments);
        break;
    case QUIPU_EVENT_DONE:
        put_summary(call, POINTER(reply));
        break;
    default:
        finish(call);
        return NULL;
    }
    return finish_record(call);
}

NATIVE_ACTION(replyCancel, quipu_reply_cancel)
NATIVE_ACTION(replyPause, quipu_reply_pause)
NATIVE_ACTION(replyResume, quipu_reply_resume)
NATIVE_FREE(replyFree, quipu_reply_free)
