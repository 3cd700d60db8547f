// A C99 client for every platform, Windows included.
//
//   client reply MODEL    prints the seeded reply, and nothing else
//   client checks MODEL   checks cancelling, errors, paths and descriptors, in the current folder
//   client speed MODEL    prints the tokens a second of a streamed reply
#ifndef _WIN32
#define _POSIX_C_SOURCE 200809L
#endif

#include <quipu.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#ifdef _WIN32
#include <fcntl.h>
#include <io.h>
#include <windows.h>
#else
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>
#endif

#define STORY "Tell me a story about a lighthouse."
#define OUTER_FOLDER "笔记 é"
#define FOLDER OUTER_FOLDER "/Заметки 📝"
#define SIZED(text) text, strlen(text)
#define CHECK(condition) ((condition) ? (void)0 : fail(__LINE__, #condition))
#define OK(call) ((call) == QUIPU_OK ? (void)0 : fail(__LINE__, quipu_error_message(error, NULL)))

static quipu_error *error;

static void fail(int line, const char *why) {
    fprintf(stderr, "client.c:%d: %s\n", line, why);
    exit(1);
}

#ifdef _WIN32
// The narrow API would read a name in the system's code page. The result lasts until the next call.
static const wchar_t *wide(const char *path) {
    static wchar_t result[1024];
    CHECK(MultiByteToWideChar(CP_UTF8, MB_ERR_INVALID_CHARS, path, -1, result, 1024) > 0);
    return result;
}
static FILE *open_to_read(const char *path) { return _wfopen(wide(path), L"rb"); }
static FILE *open_to_write(const char *path) { return _wfopen(wide(path), L"wb"); }
static void make_folder(const char *path) { CreateDirectoryW(wide(path), NULL); }
static int remove_folder(const char *path) { return RemoveDirectoryW(wide(path)) != 0; }
static int remove_file(const char *path) { return DeleteFileW(wide(path)) != 0; }
static int64_t descriptor_of(FILE *file) { return _get_osfhandle(_fileno(file)); }
static int64_t position_of(FILE *file) { return _telli64(_fileno(file)); }
static double seconds(void) {
    LARGE_INTEGER count, rate;
    QueryPerformanceCounter(&count);
    QueryPerformanceFrequency(&rate);
    return (double)count.QuadPart / (double)rate.QuadPart;
}
#else
static FILE *open_to_read(const char *path) { return fopen(path, "rb"); }
static FILE *open_to_write(const char *path) { return fopen(path, "wb"); }
static void make_folder(const char *path) { mkdir(path, 0700); }
static int remove_folder(const char *path) { return rmdir(path) == 0; }
static int remove_file(const char *path) { return unlink(path) == 0; }
static int64_t descriptor_of(FILE *file) { return fileno(file); }
static int64_t position_of(FILE *file) { return lseek(fileno(file), 0, SEEK_CUR); }
static double seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}
#endif

// Copies a file, with `margin` other bytes on each side, and gives the original's size.
static uint64_t copy_file(const char *from, const char *to, size_t margin) {
    static char block[1 << 16];
    FILE *in = open_to_read(from), *out = open_to_write(to);
    CHECK(in && out);
    uint64_t size = 0;
    for (size_t i = 0; i < margin; i++) fputc('<', out);
    for (size_t len; (len = fread(block, 1, sizeof block, in)) > 0; size += len)
        CHECK(fwrite(block, 1, len, out) == len);
    for (size_t i = 0; i < margin; i++) fputc('>', out);
    CHECK(!ferror(in) && !ferror(out) && fclose(in) == 0 && fclose(out) == 0);
    return size;
}

static quipu_model *load(const char *path) {
    quipu_model *model;
    OK(quipu_model_load(SIZED(path), NULL, &model, &error));
    return model;
}

static quipu_context *context_of(const quipu_model *model, uint32_t threads) {
    quipu_context_options options;
    quipu_context_options_init(&options, sizeof options);
    options.threads = threads;
    quipu_context *context;
    OK(quipu_context_create(model, &options, &context, &error));
    return context;
}

static quipu_conversation *seeded(const quipu_model *model, quipu_context *context,
                                  uint32_t max_tokens, const char *request) {
    quipu_sampler_options sampler;
    OK(quipu_sampler_options_init_for_model(model, &sampler, sizeof sampler, &error));
    sampler.seed = 42;
    quipu_chat_options options;
    quipu_chat_options_init(&options, sizeof options);
    options.max_tokens = max_tokens;
    options.sampler = &sampler;
    options.request = request;
    options.request_len = request ? strlen(request) : 0;
    quipu_conversation *conversation;
    OK(quipu_conversation_create(context, &options, &conversation, &error));
    return conversation;
}

typedef struct {
    char text[1 << 14];
    size_t len, tokens;
    quipu_finish finish;
} Turn;

// Streams the reply to STORY, and cancels it at text event number `cancel_at` unless that is 0.
static void take_turn(quipu_conversation *conversation, size_t cancel_at, Turn *turn) {
    quipu_reply *reply;
    OK(quipu_conversation_send(conversation, SIZED(STORY), &reply, &error));
    quipu_event event;
    size_t pieces = turn->len = 0;
    do {
        OK(quipu_reply_next(reply, QUIPU_NO_LIMIT, &event, sizeof event, &error));
        if (event.kind != QUIPU_EVENT_TEXT) continue;
        CHECK(event.text_len < sizeof turn->text - turn->len);
        memcpy(turn->text + turn->len, event.text, event.text_len);
        turn->len += event.text_len;
        if (++pieces == cancel_at) OK(quipu_reply_cancel(reply, &error));
    } while (event.kind != QUIPU_EVENT_DONE);
    quipu_summary summary;
    OK(quipu_reply_get_summary(reply, &summary, sizeof summary, &error));
    turn->tokens = summary.generated_tokens;
    turn->finish = summary.finish;
    quipu_reply_free(reply);
}

// A short seeded conversation, which takes the model and is all that keeps it alive.
static quipu_conversation *short_conversation(quipu_model *model, uint32_t max_tokens) {
    quipu_context *context = context_of(model, 0);
    quipu_conversation *conversation = seeded(model, context, max_tokens, NULL);
    quipu_model_free(model);
    quipu_context_free(context);
    return conversation;
}

static void check_next_turn(quipu_conversation *conversation, const Turn *expected) {
    static Turn turn;
    take_turn(conversation, 0, &turn);
    CHECK(turn.len > 0 && turn.len == expected->len);
    CHECK(memcmp(turn.text, expected->text, turn.len) == 0);
}

static void check_cancelling(const char *path) {
    static Turn turn;
    quipu_model *model = load(path);
    quipu_context *context = context_of(model, 0);
    // The reply must not be able to end before the cancel comes.
    OK(quipu_context_set_rate_cap(context, 100, &error));
    quipu_conversation *conversation = seeded(model, context, 2000, "{\"ignore_eos\": true}");
    take_turn(conversation, 4, &turn);
    CHECK(turn.finish == QUIPU_FINISH_CANCELLED && turn.tokens >= 4 && turn.tokens < 2000);
    quipu_conversation_free(conversation);
    quipu_context_free(context);
    quipu_model_free(model);
}

static void check_bad_file(void) {
    FILE *file = open_to_write("page.gguf");
    CHECK(file && fputs("<html><body>Please sign in first.</body></html>", file) >= 0);
    CHECK(fclose(file) == 0);
    quipu_model *model;
    CHECK(quipu_model_load(SIZED("page.gguf"), NULL, &model, &error) == QUIPU_ERROR_NOT_GGUF);
    CHECK(!model && strstr(quipu_error_message(error, NULL), "GGUF"));
    quipu_error_free(error);
    CHECK(quipu_model_load(SIZED(FOLDER "/absent.gguf"), NULL, &model, &error) == QUIPU_ERROR_IO);
    CHECK(!model && strstr(quipu_error_message(error, NULL), "Заметки 📝"));
    quipu_error_free(error);
    CHECK(remove_file("page.gguf"));
}

// Leaves the model's first reply in `first`.
static void check_names(const char *path, Turn *first) {
    static Turn second;
    make_folder(OUTER_FOLDER);
    make_folder(FOLDER);
    copy_file(path, FOLDER "/модель.gguf", 0);
    quipu_conversation *conversation = short_conversation(load(FOLDER "/модель.gguf"), 6);
    take_turn(conversation, 0, first);
    OK(quipu_conversation_save(conversation, SIZED(FOLDER "/对话.state"), &error));
    take_turn(conversation, 0, &second);
    quipu_conversation_free(conversation);

    conversation = short_conversation(load(FOLDER "/модель.gguf"), 6);
    quipu_restored restored;
    OK(quipu_conversation_restore(conversation, SIZED(FOLDER "/对话.state"), &restored,
                                  sizeof restored, &error));
    CHECK(restored.message_count == 2 && restored.cached_tokens > 0);
    CHECK(restored.recompute_reason_len == 0);
    check_next_turn(conversation, &second);
    quipu_conversation_free(conversation);
    // This shows that the library used these very names, and left nothing else.
    CHECK(remove_file(FOLDER "/对话.state") && remove_file(FOLDER "/модель.gguf"));
    CHECK(remove_folder(FOLDER) && remove_folder(OUTER_FOLDER));
}

static void check_descriptor(const char *path, const Turn *first) {
    quipu_file_part part;
    quipu_file_part_init(&part, sizeof part);
    part.offset = 4100;
    part.len = copy_file(path, "package.bin", 4100);
    FILE *package = open_to_read("package.bin");
    CHECK(package);
    part.descriptor = descriptor_of(package);
    quipu_model *model;
    OK(quipu_model_load_descriptors(&part, 1, NULL, &model, &error));
    CHECK(position_of(package) == 0);
    CHECK(fclose(package) == 0);
    quipu_conversation *conversation = short_conversation(model, 6);
    check_next_turn(conversation, first);
    quipu_conversation_free(conversation);
    CHECK(remove_file("package.bin"));
}

// The template engine panics at this. A library that was linked without its unwind tables would abort.
static void check_caught_panic(void) {
    const char *source = "{% for x in [1] %}{{ loop.cycle() }}{% endfor %}";
    quipu_buffer *text;
    CHECK(quipu_render_template(NULL, SIZED(source), SIZED("{}"), &text, NULL) == QUIPU_ERROR_MALFORMED);
}

static void run_checks(const char *path) {
    check_caught_panic();
    static Turn first;
    check_cancelling(path);
    check_bad_file();
    check_names(path, &first);
    check_descriptor(path, &first);
}

static void print_reply(const char *path) {
    static Turn turn;
#ifdef _WIN32
    _setmode(_fileno(stdout), _O_BINARY);
#endif
    quipu_conversation *conversation = short_conversation(load(path), 64);
    take_turn(conversation, 0, &turn);
    quipu_conversation_free(conversation);
    CHECK(fwrite(turn.text, 1, turn.len, stdout) == turn.len && fflush(stdout) == 0);
}

static int ascending(const void *left, const void *right) {
    double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

static void print_speed(const char *path) {
    static Turn turn;
    quipu_model *model = load(path);
    quipu_context *context = context_of(model, 2);
    double rates[6];
    for (int run = 0; run < 6; run++) {
        quipu_conversation *conversation = seeded(model, context, 256, NULL);
        double start = seconds();
        take_turn(conversation, 0, &turn);
        rates[run] = (double)turn.tokens / (seconds() - start);
        quipu_conversation_free(conversation);
    }
    // The first run only warms up.
    qsort(rates + 1, 5, sizeof *rates, ascending);
    printf("%.2f\n", rates[3]);
    quipu_context_free(context);
    quipu_model_free(model);
}

int main(int argc, char **argv) {
    CHECK(quipu_abi_version() >= QUIPU_ABI_VERSION);
    const char *mode = argc == 3 ? argv[1] : "";
    if (strcmp(mode, "reply") == 0) {
        print_reply(argv[2]);
    } else if (strcmp(mode, "checks") == 0) {
        run_checks(argv[2]);
    } else if (strcmp(mode, "speed") == 0) {
        print_speed(argv[2]);
    } else {
        fputs("usage: client reply|checks|speed MODEL\n", stderr);
        return 2;
    }
    return 0;
}
