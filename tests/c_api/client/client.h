// A C host of the library. It runs one scenario, in a folder of files that the Rust driver wrote,
// and prints nothing unless a check fails.
#ifndef CLIENT_H
#define CLIENT_H

#include <quipu.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// Facts about the driver's models. Tokens 0 to 255 are bytes.
enum { HELLO = 263, WORLD = 268, BOS = 269, TURN_START = 270, EOS = 271, VOCAB_SIZE = 272 };
enum { TRAINED_LEN = 8192, PARTS = 3 };

#define COUNT(array) (sizeof(array) / sizeof *(array))
// A string literal as two arguments: the text and its length.
#define TEXT(literal) literal, sizeof literal - 1
// Declares a struct that holds its defaults.
#define DEFAULTS(type, name) type name; type##_init(&name, sizeof name)

#define CHECK(condition) ((condition) ? (void)0 : fail(__FILE__, __LINE__, #condition, ""))
// The call, whose last argument is &error, must succeed.
#define OK(call) expect(__FILE__, __LINE__, #call, call, QUIPU_OK, "")
// The call must fail with QUIPU_ERROR_status, and a message that contains `words`.
#define FAILS(call, status, words) \
    expect(__FILE__, __LINE__, #call, call, QUIPU_ERROR_##status, words)

extern _Thread_local quipu_error *error;

_Noreturn void fail(const char *file, int line, const char *check, const char *detail);
void expect(const char *file, int line, const char *call, quipu_status status, quipu_status wanted,
            const char *words);

// Whether the library's text is `expected`, with the right length and a NUL after it.
bool same_text(const char *text, size_t len, const char *expected);
char *read_file(const char *path, size_t *len);
void write_file(const char *path, const void *bytes, size_t len);

quipu_model *load(const char *path);
// A default context, of `context_len` tokens unless that is 0.
quipu_context *context_of(const quipu_model *model, size_t context_len);
size_t token_count(const quipu_context *context);
// Checks the last logits against those that the Rust API gives after "hello world".
void check_logits(const quipu_context *context);
// Clears the context, decodes "hello world" and checks the logits.
void check_context(quipu_context *context);
// Checks that the model computes as model.gguf does, and frees it.
void check_and_free(quipu_model *model);

#define SCENARIOS(X) \
    X(version) X(context_options) X(decoding) X(sampling) X(tokenizing) X(messages) \
    X(detokenizing) X(model_info) X(metadata) X(load_options) X(memory) X(descriptors) \
    X(split_files) X(damaged_files) X(older_structs) X(newer_structs) X(null_arguments) \
    X(bad_values) X(free_order) X(busy) X(shared_model) X(logging) \
    X(replacing_the_log_callback) X(pre_tokenizer) X(panicking_template) X(float_modes)
#define DECLARE(name) void name(void);
SCENARIOS(DECLARE)

#endif
