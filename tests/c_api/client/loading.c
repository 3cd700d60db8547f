// Every way to load a model, and files that are not what they should be.
#include <fcntl.h>
#include <unistd.h>

#include "client.h"

static const char *const part_paths[PARTS] = {
    "笔记 é/Заметки 📝-00001-of-00003.gguf",
    "笔记 é/Заметки 📝-00002-of-00003.gguf",
    "笔记 é/Заметки 📝-00003-of-00003.gguf",
};

// Only Linux says which files a process has mapped.
static void check_mapped(const char *name, bool expected) {
    FILE *maps = fopen("/proc/self/maps", "r");
    if (!maps) return;
    bool found = false;
    for (char line[4096]; fgets(line, sizeof line, maps);) found |= strstr(line, name) != NULL;
    fclose(maps);
    CHECK(found == expected);
}

typedef struct {
    float last, stop_at;
} Progress;

static quipu_bool on_progress(void *user_data, float fraction) {
    Progress *progress = user_data;
    CHECK(fraction >= progress->last && fraction <= 1);
    progress->last = fraction;
    return fraction < progress->stop_at;
}

void load_options(void) {
    quipu_model *model;
    DEFAULTS(quipu_model_options, options);
    Progress progress;
    options.progress = on_progress;
    options.progress_user_data = &progress;
    for (int mode = 0; mode < 4; mode++) {
        options.no_mmap = mode & 1;
        options.mlock = mode & 2;
        progress = (Progress){.stop_at = 2};
        OK(quipu_model_load(TEXT("model.gguf"), &options, &model, &error));
        CHECK(progress.last == 1);
        check_mapped("model.gguf", !options.no_mmap);
        check_and_free(model);

        progress = (Progress){.stop_at = 0.5f};
        FAILS(quipu_model_load(TEXT("model.gguf"), &options, &model, &error), CANCELLED, "cancel");
        CHECK(model == NULL);
        check_mapped("model.gguf", false);
    }

    quipu_model_options_init(&options, sizeof options);
    options.vocab_only = true;
    OK(quipu_model_load(TEXT("vocabulary.gguf"), &options, &model, &error));
    quipu_token tokens[2];
    size_t count;
    OK(quipu_tokenize(model, TEXT("hello"), NULL, tokens, 2, &count, &error));
    CHECK(count == 2 && tokens[1] == HELLO);
    quipu_context *context;
    FAILS(quipu_context_create(model, NULL, &context, &error), INVALID_ARGUMENT, "vocabulary");
    quipu_model_free(model);
}

static void release(void *user_data) {
    Loan *loan = user_data;
    loan->releases++;
    memset(loan->allocation, 0xff, loan->len); // Any later use now shows in the logits.
}

quipu_memory_part lend(const char *path, Loan *loan) {
    DEFAULTS(quipu_memory_part, part);
    char *bytes = read_file(path, &part.len);
    *loan = (Loan){malloc(part.len + 1), part.len + 1, 0};
    part.data = memcpy(loan->allocation + 1, bytes, part.len);
    part.release = release;
    part.release_user_data = loan;
    free(bytes);
    return part;
}

void memory(void) {
    Loan loan;
    quipu_memory_part part = lend("model.gguf", &loan), other = part;
    quipu_model *model;
    other.len--;
    FAILS(quipu_model_load_memory(&other, 1, NULL, &model, &error), TRUNCATED, "");
    other = part;
    other.release = NULL;
    OK(quipu_model_load_memory(&other, 1, NULL, &model, &error));
    check_and_free(model);

    OK(quipu_model_load_memory(&part, 1, NULL, &model, &error));
    quipu_context *context = context_of(model, 16);
    quipu_model_free(model);
    check_context(context);
    CHECK(loan.releases == 0);
    quipu_context_free(context);
    CHECK(loan.releases == 1);
    free(loan.allocation);
}

quipu_file_part pack(int package, const char *path) {
    static const char padding[4100];
    size_t len;
    char *bytes = read_file(path, &len);
    CHECK(write(package, padding, sizeof padding) == sizeof padding);
    DEFAULTS(quipu_file_part, part);
    part.descriptor = package;
    part.offset = (uint64_t)lseek(package, 0, SEEK_CUR);
    part.len = len;
    CHECK(write(package, bytes, len) == (ssize_t)len && write(package, "end", 3) == 3);
    free(bytes);
    return part;
}

void descriptors(void) {
    quipu_model *model;
    DEFAULTS(quipu_model_options, options);
    quipu_file_part part;
    for (options.no_mmap = 0; options.no_mmap < 2; options.no_mmap++) {
        int package = open("app.apk", O_RDWR | O_CREAT | O_TRUNC, 0600);
        part = pack(package, "model.gguf");
        CHECK(part.offset == 4100 && lseek(package, 77, SEEK_SET) == 77);
        OK(quipu_model_load_descriptors(&part, 1, &options, &model, &error));
        CHECK(lseek(package, 0, SEEK_CUR) == 77 && close(package) == 0);
        check_mapped("app.apk", !options.no_mmap);
        check_and_free(model);
    }
#define LOAD_PART quipu_model_load_descriptors(&part, 1, NULL, &model, &error)
    FAILS(LOAD_PART, INVALID_ARGUMENT, "descriptor"); // It is closed now.

    part.descriptor = open("app.apk", O_RDONLY);
    part.len--; // The byte is in the file, but not in the part.
    FAILS(LOAD_PART, TRUNCATED, "");
    part.len = UINT64_MAX;
    FAILS(LOAD_PART, TRUNCATED, "4100");
    part.len = 0;
    OK(LOAD_PART);
    check_and_free(model);
    part.offset = 0;
    FAILS(LOAD_PART, NOT_GGUF, "");
    CHECK(close((int)part.descriptor) == 0);

    int ends[2];
    char unread[4];
    CHECK(pipe(ends) == 0 && write(ends[1], "GGUF", 4) == 4);
    part.descriptor = ends[0];
    FAILS(LOAD_PART, IO, "pipe");
    CHECK(read(ends[0], unread, 4) == 4);
    quipu_file_part_init(&part, sizeof part);
    FAILS(LOAD_PART, INVALID_ARGUMENT, "descriptor -1");
}

void split_files(void) {
    check_and_free(load(part_paths[0]));

    quipu_model *model;
    Loan loans[PARTS];
    quipu_memory_part memory_parts[PARTS];
    quipu_file_part file_parts[PARTS];
    int package = open("app.apk", O_RDWR | O_CREAT | O_TRUNC, 0600);
    for (int i = 0; i < PARTS; i++) {
        memory_parts[i] = lend(part_paths[i], &loans[i]);
        file_parts[i] = pack(package, part_paths[i]);
    }
    FAILS(quipu_model_load_memory(memory_parts, 2, NULL, &model, &error), INVALID_ARGUMENT,
          "3 part");
    OK(quipu_model_load_memory(memory_parts, PARTS, NULL, &model, &error));
    check_and_free(model);
    for (int i = 0; i < PARTS; i++) {
        CHECK(loans[i].releases == 1);
        free(loans[i].allocation);
    }
    FAILS(quipu_model_load_descriptors(file_parts + 1, 2, NULL, &model, &error), INVALID_ARGUMENT,
          "part 2 of 3");
    OK(quipu_model_load_descriptors(file_parts, PARTS, NULL, &model, &error));
    close(package);
    check_and_free(model);

    CHECK(unlink(part_paths[1]) == 0);
    FAILS(quipu_model_load(part_paths[0], strlen(part_paths[0]), NULL, &model, &error), IO,
          part_paths[1]);
}

// Checks that the bytes are refused alike from a path, from memory and from a descriptor.
static void check_refused(const char *bytes, size_t len, quipu_status status, const char *words) {
    write_file("bad.gguf", bytes, len);
    quipu_memory_part in_memory = {.struct_size = sizeof in_memory, .data = bytes, .len = len};
    quipu_file_part in_file = {
        .struct_size = sizeof in_file, .descriptor = open("bad.gguf", O_RDONLY),
    };
    quipu_model *model;
#define REFUSED(call, words) expect(__FILE__, __LINE__, #call, call, status, words)
    REFUSED(quipu_model_load(TEXT("bad.gguf"), NULL, &model, &error), "bad.gguf");
    REFUSED(quipu_model_load(TEXT("bad.gguf"), NULL, &model, &error), words);
    REFUSED(quipu_model_load_memory(&in_memory, 1, NULL, &model, &error), words);
    REFUSED(quipu_model_load_descriptors(&in_file, 1, NULL, &model, &error), words);
    close((int)in_file.descriptor);
}

void damaged_files(void) {
    size_t len;
    char *bytes = read_file("model.gguf", &len), size[32];
    check_refused(bytes, 0, QUIPU_ERROR_TRUNCATED, "empty");
    check_refused(bytes, 100, QUIPU_ERROR_TRUNCATED, "header");
    size_t cuts[] = {100, len / 2, len - 1};
    for (size_t i = 0; i < COUNT(cuts); i++) {
        snprintf(size, sizeof size, "%zu", cuts[i]);
        check_refused(bytes, cuts[i], QUIPU_ERROR_TRUNCATED, size);
    }
    check_refused(TEXT("<!DOCTYPE html>\n<title>404</title>"), QUIPU_ERROR_NOT_GGUF, "HTML");
    check_refused(TEXT("version https://git-lfs.github.com/spec/v1\n"), QUIPU_ERROR_NOT_GGUF,
                  "LFS");
    bytes[4] = 9;
    check_refused(bytes, len, QUIPU_ERROR_UNSUPPORTED, "version 9");
    free(bytes);

    quipu_model *model;
    FAILS(quipu_model_load(TEXT("absent.gguf"), NULL, &model, &error), IO, "absent.gguf");
    FAILS(quipu_model_load(TEXT("model.gguf\0x"), NULL, &model, &error), IO, "NUL");
    FAILS(quipu_model_load(TEXT("."), NULL, &model, &error), IO, "directory");
    FAILS(quipu_model_load(TEXT("vocabulary.gguf"), NULL, &model, &error), MALFORMED, "no tensors");
}
