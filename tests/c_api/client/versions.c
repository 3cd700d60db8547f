// Hosts built against an older or a newer header than the library's.
#include <sys/mman.h>
#include <unistd.h>

#include "client.h"

// Room for `size` bytes just before a page that cannot be touched, so that an overrun crashes.
static void *before_a_guard_page(size_t size) {
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    char *pages = mmap(NULL, 2 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON, -1, 0);
    CHECK(pages != MAP_FAILED && mprotect(pages + page, page, PROT_NONE) == 0);
    return pages + page - size;
}

// Declares `name` as the struct was before `field` was appended, set up with the defaults.
#define OLDER(type, name, field) \
    type *name = before_a_guard_page(offsetof(type, field)); \
    type##_init(name, offsetof(type, field))

void older_structs(void) {
    quipu_model *model;
    OLDER(quipu_model_options, loading, vocab_only);
    loading->no_mmap = true;
    OK(quipu_model_load(TEXT("model.gguf"), loading, &model, &error));

    quipu_context *context;
    OLDER(quipu_context_options, creating, batch_len);
    creating->context_len = 24;
    OK(quipu_context_create(model, creating, &context, &error));
    quipu_context_info *info = before_a_guard_page(offsetof(quipu_context_info, threads));
    OK(quipu_context_get_info(context, info, offsetof(quipu_context_info, threads), &error));
    CHECK(info->struct_size == offsetof(quipu_context_info, threads) && info->context_len == 24);

    // A missing field takes its default, which for these three is not 0.
    quipu_token tokens[3], token;
    size_t count;
    OLDER(quipu_tokenize_options, tokenizing_options, add_special);
    OK(quipu_tokenize(model, TEXT("hello world"), tokenizing_options, tokens, 3, &count, &error));
    CHECK(count == 3 && tokens[0] == BOS);
    OLDER(quipu_decode_options, decoding_options, logits_rows);
    OK(quipu_decode(context, tokens + 1, 2, decoding_options, &error));
    check_logits(context);
    quipu_sampler *sampler;
    OLDER(quipu_sampler_options, sampling_options, top_p);
    sampling_options->top_k = 2;
    OK(quipu_sampler_create(model, sampling_options, &sampler, &error));
    float flat[VOCAB_SIZE] = {0};
    int drawn[2] = {0};
    for (int i = 0; i < 64; i++) {
        OK(quipu_sample_logits(sampler, flat, VOCAB_SIZE, &token, &error));
        CHECK(token < 2);
        drawn[token]++;
    }
    CHECK(drawn[0] > 0 && drawn[1] > 0);
    quipu_sampler_free(sampler);

    // An array of older structs has their stride.
    typedef struct {
        uint32_t struct_size, reserved;
        const char *role;
        size_t role_len;
    } OlderMessage;
    OlderMessage *chat = before_a_guard_page(2 * sizeof *chat);
    chat[0] = (OlderMessage){sizeof *chat, 0, TEXT("user")};
    chat[1] = (OlderMessage){sizeof *chat, 0, TEXT("assistant")};
    quipu_template_options own = {sizeof own, 0, TEXT("{{ messages[1].role[0] }}")};
    OK(quipu_tokenize_messages(model, (quipu_message *)chat, 2, &own, tokens, 3, &count, &error));
    CHECK(count == 2 && tokens[1] == 'a');
    chat[1].struct_size = 8;
    FAILS(quipu_tokenize_messages(model, (quipu_message *)chat, 2, &own, tokens, 3, &count, &error),
          INVALID_ARGUMENT, "messages[1]");

    // No header ever had these sizes: never set, a pointer's, inside a field, and garbage.
    quipu_context *refused;
    uint32_t sizes[] = {0, 3, sizeof creating, offsetof(quipu_context_options, context_len) + 4,
                        0xcdcdcdcd};
    for (size_t i = 0; i < COUNT(sizes); i++) {
        creating->struct_size = sizes[i];
        FAILS(quipu_context_create(model, creating, &refused, &error), INVALID_ARGUMENT,
              "struct_size");
        FAILS(quipu_context_get_info(context, info, sizes[i], &error), INVALID_ARGUMENT,
              "struct_size");
    }
    quipu_context_free(context);
    quipu_model_free(model);
}

void newer_structs(void) {
    quipu_model *model = load("model.gguf");
    struct {
        quipu_context_options known;
        uint64_t appended;
    } options;
    memset(&options, 0xff, sizeof options);
    quipu_context_options_init(&options.known, sizeof options);
    CHECK(options.known.struct_size == sizeof options && options.appended == 0);
    quipu_context *context;
    OK(quipu_context_create(model, &options.known, &context, &error));
    check_context(context);
    quipu_context_free(context);

    // Ignoring an option would do something other than what the host asked for.
    options.appended = UINT64_C(1) << 63;
    FAILS(quipu_context_create(model, &options.known, &context, &error), UNSUPPORTED,
          "quipu_context_options");
    options.appended = 0;
    options.known.reserved = 1;
    FAILS(quipu_context_create(model, &options.known, &context, &error), UNSUPPORTED, "reserved");

    struct {
        quipu_sampler_options known;
        uint64_t appended;
    } sampling;
    quipu_sampler *sampler;
    OK(quipu_sampler_options_init_for_model(model, &sampling.known, sizeof sampling, &error));
    sampling.appended = 1;
    FAILS(quipu_sampler_create(model, &sampling.known, &sampler, &error), UNSUPPORTED, "past");

    struct {
        quipu_model_info known;
        uint64_t appended;
    } info;
    memset(&info, 0xff, sizeof info);
    OK(quipu_model_get_info(model, &info.known, sizeof info, &error));
    CHECK(info.known.struct_size == sizeof info.known && info.known.eos_token == EOS);
    CHECK(info.appended == 0);
    quipu_model_free(model);
}
