#include <dirent.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include "client.h"

_Thread_local quipu_error *error;
static char *program;

void fail(const char *file, int line, const char *check, const char *detail) {
    fprintf(stderr, "%s:%d: %s\n%s\n", file, line, check, detail);
    _Exit(1);
}

void expect(const char *file, int line, const char *call, quipu_status status, quipu_status wanted,
            const char *words) {
    size_t len;
    const char *message = quipu_error_message(error, &len);
    bool consistent = (error == NULL) == (status == QUIPU_OK) &&
                      quipu_error_status(error) == status && strlen(message) == len;
    if (!consistent || status != wanted || !strstr(message, words)) {
        fprintf(stderr, "wanted status %d and \"%s\", got %d\n", wanted, words, status);
        fail(file, line, call, message);
    }
    quipu_error_free(error);
    error = NULL;
}

bool same_text(const char *text, size_t len, const char *expected) {
    return len == strlen(expected) && strcmp(text, expected) == 0;
}

char *read_file(const char *path, size_t *len) {
    FILE *file = fopen(path, "rb");
    CHECK(file && fseek(file, 0, SEEK_END) == 0);
    *len = (size_t)ftell(file);
    rewind(file);
    char *bytes = malloc(*len);
    CHECK(fread(bytes, 1, *len, file) == *len);
    fclose(file);
    return bytes;
}

void write_file(const char *path, const void *bytes, size_t len) {
    FILE *file = fopen(path, "wb");
    CHECK(file && fwrite(bytes, 1, len, file) == len && fclose(file) == 0);
}

size_t entries_in(const char *path) {
    DIR *folder = opendir(path);
    CHECK(folder);
    size_t count = 0;
    for (struct dirent *entry; (entry = readdir(folder));) {
        count += strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0;
    }
    closedir(folder);
    return count;
}

pthread_t start(void *(*run)(void *), void *argument) {
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, run, argument) == 0);
    return thread;
}

void in_new_process(const char *scenario) {
    pid_t child;
    int status;
    char *arguments[] = {program, (char *)scenario, NULL};
    CHECK(posix_spawn(&child, program, NULL, NULL, arguments, (char *[]){NULL}) == 0);
    CHECK(waitpid(child, &status, 0) == child && WIFEXITED(status) && WEXITSTATUS(status) == 0);
}

quipu_model *load(const char *path) {
    quipu_model *model;
    OK(quipu_model_load(path, strlen(path), NULL, &model, &error));
    return model;
}

quipu_context *context_of(const quipu_model *model, size_t context_len) {
    DEFAULTS(quipu_context_options, options);
    options.context_len = context_len;
    quipu_context *context;
    OK(quipu_context_create(model, &options, &context, &error));
    return context;
}

size_t token_count(const quipu_context *context) {
    size_t count;
    OK(quipu_context_get_token_count(context, &count, &error));
    return count;
}

void check_logits(const quipu_context *context) {
    check_logits_in(context, "default.logits");
}

void check_logits_in(const quipu_context *context, const char *path) {
    const float *logits;
    size_t count, len;
    OK(quipu_context_get_logits(context, &logits, &count, &error));
    char *expected = read_file(path, &len);
    CHECK(len == VOCAB_SIZE * sizeof *logits && count >= VOCAB_SIZE);
    CHECK(memcmp(logits + count - VOCAB_SIZE, expected, len) == 0);
    free(expected);
}

void check_context(quipu_context *context) {
    check_context_with(context, "default.logits");
}

void check_context_with(quipu_context *context, const char *path) {
    OK(quipu_context_clear(context, &error));
    OK(quipu_decode(context, (quipu_token[]){HELLO, WORLD}, 2, NULL, &error));
    check_logits_in(context, path);
}

void check_and_free(quipu_model *model) {
    quipu_context *context = context_of(model, 16);
    quipu_model_free(model);
    check_context(context);
    quipu_context_free(context);
}

int main(int argc, char **argv) {
    CHECK(argc == 2);
    program = argv[0];
    // A deadlock fails the test and does not hang it.
    alarm(getenv("QUIPU_TEST_LIBRARY") ? 1200 : 120);
#define RUN_IF_NAMED(name) if (strcmp(argv[1], #name) == 0) { name(); return 0; }
    SCENARIOS(RUN_IF_NAMED)
    fail(__FILE__, __LINE__, "there is no such scenario", argv[1]);
}
