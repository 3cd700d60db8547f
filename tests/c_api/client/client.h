// A C host of the library. It runs one scenario, in a folder of files that the Rust driver wrote,
// and prints nothing unless a check fails.
#ifndef CLIENT_H
#define CLIENT_H

#include <pthread.h>
#include <quipu.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// Facts about the driver's models. Tokens 0 to 255 are bytes.
enum { HELLO = 263, WORLD = 268, BOS = 269, TURN_START = 270, EOS = 271, VOCAB_SIZE = 272 };
enum { TRAINED_LEN = 8192, PARTS = 3, VECTOR_LEN = 64 };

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
#define IS_NULL(call, name) FAILS(call, INVALID_ARGUMENT, name " is NULL")
// Making a `kind` from `model` must fail with this one option changed.
#define REFUSES_OPTION(kind, field, value, words) \
    do { \
        DEFAULTS(quipu_##kind##_options, options); \
        options.field = value; \
        quipu_##kind *refused; \
        FAILS(quipu_##kind##_create(model, &options, &refused, &error), INVALID_ARGUMENT, words); \
    } while (0)

extern _Thread_local quipu_error *error;

_Noreturn void fail(const char *file, int line, const char *check, const char *detail);
void expect(const char *file, int line, const char *call, quipu_status status, quipu_status wanted,
            const char *words);

// Whether the library's text is `expected`, with the right length and a NUL after it.
bool same_text(const char *text, size_t len, const char *expected);
char *read_file(const char *path, size_t *len);
void write_file(const char *path, const void *bytes, size_t len);
// Hidden ones too.
size_t entries_in(const char *path);
pthread_t start(void *(*run)(void *), void *argument);
void in_new_process(const char *scenario);

quipu_model *load(const char *path);
// A default context, of `context_len` tokens unless that is 0.
quipu_context *context_of(const quipu_model *model, size_t context_len);
size_t token_count(const quipu_context *context);
// Checks the last logits against those that the Rust API gives after "hello world".
void check_logits(const quipu_context *context);
void check_logits_in(const quipu_context *context, const char *path);
// Clears the context, decodes "hello world" and checks the logits.
void check_context(quipu_context *context);
void check_context_with(quipu_context *context, const char *path);
// Checks that the model computes as model.gguf does, and frees it.
void check_and_free(quipu_model *model);

typedef struct {
    char *allocation;
    size_t len;
    int releases;
} Loan;

// The file's bytes at an odd address.
quipu_memory_part lend(const char *path, Loan *loan);
// Appends a file to the package, with other bytes on either side.
quipu_file_part pack(int package, const char *path);

// A default embedder, for texts of `token_limit` tokens unless that is 0.
quipu_embedder *embedder_of(const quipu_model *model, size_t token_limit);
// Checks the vectors of three texts against those that the Rust API gives.
void check_vectors(quipu_embedder *embedder, const quipu_embed_options *options, const char *path);

#define SCENARIOS(X) \
    X(memory_plans) X(teams) X(identity_and_warm_up) X(without_a_gpu) X(on_a_gpu) \
    X(sequences) X(saved_state) X(restoring_elsewhere) X(long_prompts) X(parallel_requests) \
    X(request_options) X(drafts) X(request_misuse) X(memory_budget) X(going_to_the_background) \
    X(too_many_threads) X(cancelling) X(rate_cap) X(two_contexts) X(endings) X(exit_mid_reply) \
    X(turns) X(full_conversations) X(rewritten_turns) X(saved_conversations) X(resuming_elsewhere) \
    X(interrupted_turns) X(whole_characters) X(markers) X(rendering) X(choices) \
    X(reasoning_and_tools) X(cached_answers) X(chat_misuse) \
    X(version) X(context_options) X(decoding) X(sampling) X(tokenizing) X(messages) \
    X(detokenizing) X(model_info) X(metadata) X(load_options) X(memory) X(descriptors) \
    X(split_files) X(damaged_files) X(older_structs) X(newer_structs) X(null_arguments) \
    X(bad_values) X(free_order) X(busy) X(shared_model) X(logging) \
    X(replacing_the_log_callback) X(pre_tokenizer) X(panicking_template) X(float_modes) \
    X(penalties) X(recommended_sampling) X(log_probabilities) X(constraints) \
    X(embedding) X(embedding_misuse) X(splitting) X(adapters) X(adapter_sources) \
    X(adapter_misuse) X(suppressed_tokens) X(quantizing) X(small_stack) X(random_calls) \
    X(long_texts) X(failing_drivers) X(every_kernel) GLIBC_SCENARIOS(X)
#ifdef __GLIBC__
#define GLIBC_SCENARIOS(X) \
    X(failing_threads) X(failing_reads) X(failing_writes) X(failing_allocations) \
    X(failing_prompts) X(failing_requests) X(failing_conversations) \
    X(failing_templates_and_grammars) X(failing_answer_cache) \
    X(dying_in_a_write) X(a_thousand_visits) X(good_guest)
#else
#define GLIBC_SCENARIOS(X)
#endif
#define DECLARE(name) void name(void);
SCENARIOS(DECLARE)

#endif
