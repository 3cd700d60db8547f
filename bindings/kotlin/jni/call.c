#include "call.h"

#include <stdlib.h>

struct Block {
    Block *next;
    uint64_t data[];
};

bool is_ok(const Call *call) {
    return !call->error && !call->out_of_memory && !call->threw;
}

bool forgive(Call *call, quipu_status status) {
    if (quipu_error_status(call->error) != status) return false;
    quipu_error_free(call->error);
    call->error = NULL;
    return true;
}

void *allocate(Call *call, size_t count, size_t size) {
    if (!is_ok(call)) return NULL;
    bool overflows = size && count > (SIZE_MAX - sizeof(Block)) / size;
    Block *block = overflows ? NULL : calloc(1, sizeof(Block) + count * size);
    if (!block) {
        call->out_of_memory = true;
        return NULL;
    }
    block->next = call->blocks;
    call->blocks = block;
    return block->data;
}

#define DEFINE_COPY(name, Kind, type) \
    Span name(Call *call, type##Array array) { \
        if (!array || !is_ok(call)) return (Span){0}; \
        JNIEnv *env = call->env; \
        jsize len = (*env)->GetArrayLength(env, array); \
        type *data = allocate(call, (size_t)len, sizeof *data); \
        if (!data) return (Span){0}; \
        (*env)->Get##Kind##ArrayRegion(env, array, 0, len, data); \
        call->threw = (*env)->ExceptionCheck(env); \
        return (Span){data, (size_t)len}; \
    }

DEFINE_COPY(copy_bytes, Byte, jbyte)
DEFINE_COPY(copy_tokens, Int, jint)
DEFINE_COPY(copy_floats, Float, jfloat)

static void throw_out_of_memory(JNIEnv *env, const char *message) {
    jclass error = (*env)->FindClass(env, "java/lang/OutOfMemoryError");
    if (error) (*env)->ThrowNew(env, error, message);
}

#define DEFINE_NEW(name, Kind, type) \
    type##Array name(JNIEnv *env, const void *data, size_t len) { \
        if (len > INT32_MAX) { \
            throw_out_of_memory(env, "the result is too large for an array"); \
            return NULL; \
        } \
        type##Array array = (*env)->New##Kind##Array(env, (jsize)len); \
        if (array && len) (*env)->Set##Kind##ArrayRegion(env, array, 0, (jsize)len, data); \
        return (*env)->ExceptionCheck(env) ? NULL : array; \
    }

DEFINE_NEW(new_bytes, Byte, jbyte)
static DEFINE_NEW(new_ints, Int, jint)
static DEFINE_NEW(new_floats, Float, jfloat)

// Kotlin builds the exception, since ThrowNew would take the message as modified UTF-8.
static void throw_error(const Call *call) {
    JNIEnv *env = call->env;
    size_t len;
    const char *text = quipu_error_message(call->error, &len);
    jbyteArray message = new_bytes(env, text, len);
    if (!message) return;
    jmethodID fail = (*env)->GetStaticMethodID(env, call->native, "fail", "(I[B)V");
    if (!fail) return;
    (*env)->CallStaticVoidMethod(env, call->native, fail, quipu_error_status(call->error), message);
}

void finish(Call *call) {
    if (!call->threw) {
        if (call->out_of_memory) throw_out_of_memory(call->env, "no native memory for a call");
        else if (call->error) throw_error(call);
    }
    quipu_error_free(call->error);
    free(call->result);
    for (Block *block = call->blocks, *next; block; block = next) {
        next = block->next;
        free(block);
    }
}

jlong finish_handle(Call *call, const void *handle) {
    finish(call);
    return (jlong)(intptr_t)handle;
}

jbyteArray finish_bytes(Call *call, const void *data, size_t len) {
    jbyteArray array = is_ok(call) ? new_bytes(call->env, data, len) : NULL;
    finish(call);
    return array;
}

jbyteArray finish_buffer(Call *call, quipu_buffer *buffer) {
    size_t len;
    const char *data = quipu_buffer_data(buffer, &len);
    jbyteArray array = finish_bytes(call, data, len);
    quipu_buffer_free(buffer);
    return array;
}

jbyteArray finish_record(Call *call) {
    return finish_bytes(call, call->result, call->result_len);
}

jintArray finish_tokens(Call *call, const quipu_token *tokens, size_t count) {
    jintArray array = is_ok(call) ? new_ints(call->env, tokens, count) : NULL;
    finish(call);
    return array;
}

jfloatArray finish_floats(Call *call, const float *floats, size_t count) {
    jfloatArray array = is_ok(call) ? new_floats(call->env, floats, count) : NULL;
    finish(call);
    return array;
}

quipu_bool forward_progress(void *user_data, float fraction) {
    const Progress *progress = user_data;
    Call *call = progress->call;
    JNIEnv *env = call->env;
    if (call->threw) return false;
    jmethodID report =
        (*env)->GetStaticMethodID(env, call->native, "report", "(Lquipu/ProgressListener;F)Z");
    const jvalue arguments[] = {{.l = progress->listener}, {.f = fraction}};
    bool go_on = report && (*env)->CallStaticBooleanMethodA(env, call->native, report, arguments);
    call->threw = (*env)->ExceptionCheck(env);
    return go_on && !call->threw;
}
