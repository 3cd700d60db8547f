// What every native method shares: copying its arguments in, and its result or error out.
//
// A method starts with BEGIN and ends with one `finish`. After a failure, the steps between do
// nothing, so no method needs an early return.
#ifndef QUIPU_JNI_CALL_H
#define QUIPU_JNI_CALL_H

#include <jni.h>
#include <quipu.h>
#include <stdbool.h>

typedef struct Block Block;

typedef struct {
    JNIEnv *env;
    jclass native;
    quipu_error *error;
    bool out_of_memory;
    // A Java exception is pending, and outranks `error`.
    bool threw;
    Block *blocks;
    // The record that finish_record returns.
    char *result;
    size_t result_len;
} Call;

// `len` counts elements. Absent data is NULL, and empty data is not.
typedef struct {
    const void *data;
    size_t len;
} Span;

#define NATIVE(type, name, ...) \
    JNIEXPORT type JNICALL Java_quipu_Native_##name(JNIEnv *env, jclass native, __VA_ARGS__)
#define NATIVE_WITHOUT_ARGUMENTS(type, name) \
    JNIEXPORT type JNICALL Java_quipu_Native_##name(JNIEnv *env, jclass native)
#define BEGIN Call *call = &(Call){.env = env, .native = native}
#define POINTER(handle) ((void *)(intptr_t)(handle))
// Calls the library, unless an earlier step failed.
#define TRY(function, ...) \
    do { \
        if (is_ok(call)) function(__VA_ARGS__, &call->error); \
    } while (0)
#define DEFAULTS(type, name) \
    type name; \
    type##_init(&name, sizeof name)

// The methods whose shapes recur.
#define NATIVE_FREE(name, function) \
    NATIVE(void, name, jlong handle) { \
        (void)env, (void)native; \
        function(POINTER(handle)); \
    }
#define NATIVE_ACTION(name, function) \
    NATIVE(void, name, jlong handle) { \
        BEGIN; \
        TRY(function, POINTER(handle)); \
        finish(call); \
    }
#define NATIVE_WITH_NUMBER(name, function, java_type, type) \
    NATIVE(void, name, jlong handle, java_type number) { \
        BEGIN; \
        TRY(function, POINTER(handle), (type)number); \
        finish(call); \
    }
#define NATIVE_WITH_BYTES(name, function) \
    NATIVE(void, name, jlong handle, jbyteArray bytes) { \
        BEGIN; \
        Span copy = copy_bytes(call, bytes); \
        TRY(function, POINTER(handle), copy.data, copy.len); \
        finish(call); \
    }
#define NATIVE_GIVING_NUMBER(name, function, type) \
    NATIVE(jlong, name, jlong handle) { \
        BEGIN; \
        type number = 0; \
        TRY(function, POINTER(handle), &number); \
        finish(call); \
        return (jlong)number; \
    }
#define NATIVE_GIVING_HANDLE(name, function, type) \
    NATIVE(jlong, name, jlong handle) { \
        BEGIN; \
        type *made = NULL; \
        TRY(function, POINTER(handle), &made); \
        return finish_handle(call, made); \
    }
#define NATIVE_GIVING_BUFFER(name, function) \
    NATIVE(jbyteArray, name, jlong handle) { \
        BEGIN; \
        quipu_buffer *buffer = NULL; \
        TRY(function, POINTER(handle), &buffer); \
        return finish_buffer(call, buffer); \
    }

// Ends a method with the tokens from a function that measures them when they do not fit.
#define RETURN_TOKENS(guess, function, ...) \
    for (size_t count = (guess);;) { \
        size_t capacity = count; \
        quipu_token *tokens = allocate(call, capacity, sizeof *tokens); \
        TRY(function, __VA_ARGS__, tokens, capacity, &count); \
        if (count <= capacity || !forgive(call, QUIPU_ERROR_BUFFER_TOO_SMALL)) \
            return finish_tokens(call, tokens, count); \
    }

bool is_ok(const Call *call);
// Drops the call's error if it has this status, and tells whether it had.
bool forgive(Call *call, quipu_status status);
// Zeroed memory that lasts until the call finishes, or NULL if the call has failed.
void *allocate(Call *call, size_t count, size_t size);

// Arrays are copied and never pinned, since a call into the library can take minutes.
Span copy_bytes(Call *call, jbyteArray array);
Span copy_tokens(Call *call, jintArray array);
Span copy_floats(Call *call, jfloatArray array);

// NULL, with an exception pending, if the Java heap has no room.
jbyteArray new_bytes(JNIEnv *env, const void *data, size_t len);

typedef struct {
    Call *call;
    jobject listener;
} Progress;

// A quipu_progress_callback, whose data is a Progress.
quipu_bool forward_progress(void *user_data, float fraction);

// Each frees the call's memory, and throws its failure if it has one.
void finish(Call *call);
jlong finish_handle(Call *call, const void *handle);
jbyteArray finish_bytes(Call *call, const void *data, size_t len);
jbyteArray finish_buffer(Call *call, quipu_buffer *buffer);
jbyteArray finish_record(Call *call);
jintArray finish_tokens(Call *call, const quipu_token *tokens, size_t count);
jfloatArray finish_floats(Call *call, const float *floats, size_t count);

#endif
