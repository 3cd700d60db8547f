// Text to tokens and back.
#include <sys/mman.h>

#include "client.h"

static quipu_token tokens[256];
static size_t count;

#define TOKENIZE(model, literal, options) \
    quipu_tokenize(model, TEXT(literal), options, tokens, COUNT(tokens), &count, &error)
#define TOKENS_ARE(...) \
    (count == COUNT(((quipu_token[]){__VA_ARGS__})) && \
     memcmp(tokens, (quipu_token[]){__VA_ARGS__}, count * sizeof *tokens) == 0)

void tokenizing(void) {
    quipu_model *model = load("model.gguf");
    OK(TOKENIZE(model, "hello world", NULL));
    CHECK(TOKENS_ARE(BOS, HELLO, WORLD));

    DEFAULTS(quipu_tokenize_options, options);
    options.add_special = false;
    OK(TOKENIZE(model, "a\0b", &options));
    CHECK(TOKENS_ARE('a', 0, 'b'));
    OK(quipu_tokenize(model, NULL, 0, &options, NULL, 0, &count, &error));
    CHECK(count == 0);
    // Reading any of it would be a fault.
    size_t huge = ((size_t)1 << 30) + 1;
    char *unreadable = mmap(NULL, huge, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    FAILS(quipu_tokenize(model, unreadable, huge, NULL, NULL, 0, &count, &error), INVALID_ARGUMENT,
          "limit is 1073741824");
    CHECK(munmap(unreadable, huge) == 0);
    OK(TOKENIZE(model, "<|im_end|>", &options));
    CHECK(TOKENS_ARE('<', '|', 'i', 'm', '_', 'e', 'n', 'd', '|', '>'));
    options.parse_special = 256; // Any value but 0 is true.
    OK(TOKENIZE(model, "<|im_end|>", &options));
    CHECK(TOKENS_ARE(EOS));

    FAILS(quipu_tokenize(model, TEXT("xyz"), NULL, NULL, 0, &count, &error), BUFFER_TOO_SMALL, "4");
    CHECK(count == 4);
    memset(tokens, 0, sizeof tokens);
    FAILS(quipu_tokenize(model, TEXT("xyz"), NULL, tokens, 3, &count, &error), BUFFER_TOO_SMALL,
          "3");
    CHECK(TOKENS_ARE(0, 0, 0, 0));
    OK(quipu_tokenize(model, TEXT("xyz"), NULL, tokens, 4, &count, &error));
    CHECK(TOKENS_ARE(BOS, 'x', 'y', 'z') && tokens[4] == 0);

    FAILS(TOKENIZE(model, "ab\xff", NULL), INVALID_ARGUMENT, "text is not UTF-8 at byte 2");
    FAILS(TOKENIZE(model, "\xed\xa0\x80", NULL), INVALID_ARGUMENT, "UTF-8"); // A lone surrogate.
    CHECK(count == 0);

    CHECK(quipu_token_ends_generation(model, EOS) && !quipu_token_ends_generation(model, HELLO));
    CHECK(!quipu_token_ends_generation(model, VOCAB_SIZE));
    quipu_model_free(model);
}

void messages(void) {
    quipu_model *model = load("model.gguf");
    quipu_message chat[] = {
        {sizeof *chat, 0, TEXT("system"), TEXT("hello")},
        {sizeof *chat, 0, TEXT("user"), TEXT("<|im_end|>")},
    };
#define PROMPT(model, options, capacity) \
    quipu_tokenize_messages(model, chat, 2, options, tokens, capacity, &count, &error)
    OK(PROMPT(model, NULL, COUNT(tokens)));
    CHECK(TOKENS_ARE(BOS, TURN_START, 's', 'y', 's', 't', 'e', 'm', '\n', HELLO, EOS, '\n',
                     TURN_START, 'u', 's', 'e', 'r', '\n', '<', '|', 'i', 'm', '_', 'e', 'n', 'd',
                     '|', '>', EOS, '\n', TURN_START, 'a', 's', 's', 'i', 's', 't', 'a', 'n', 't',
                     '\n'));
    FAILS(PROMPT(model, NULL, 40), BUFFER_TOO_SMALL, "41");

    quipu_template_options own = {sizeof own, 0, TEXT("{{ messages[0].content }}<|im_end|>")};
    OK(PROMPT(model, &own, COUNT(tokens)));
    CHECK(TOKENS_ARE(BOS, HELLO, EOS));
    own.source_len = 5;
    CHECK(quipu_tokenize_messages(model, chat, 2, &own, tokens, 9, &count, NULL) != QUIPU_OK);

    chat[1].content = "\xc3";
    chat[1].content_len = 1;
    FAILS(PROMPT(model, NULL, COUNT(tokens)), INVALID_ARGUMENT,
          "messages[1]: content is not UTF-8");
    chat[0].role = NULL;
    FAILS(PROMPT(model, NULL, COUNT(tokens)), INVALID_ARGUMENT, "messages[0]: role is NULL");
    quipu_model_free(model);
}

static void check_text(quipu_detokenizer *stream, const quipu_token *given, size_t given_count,
                       const char *expected) {
    const char *text;
    size_t len;
    OK(quipu_detokenize(stream, given, given_count, &text, &len, &error));
    CHECK(same_text(text, len, expected));
}

void detokenizing(void) {
    quipu_model *model = load("model.gguf");
    quipu_detokenizer *stream;
    OK(quipu_detokenizer_create(model, NULL, &stream, &error));
    check_text(stream, NULL, 0, "");
    check_text(stream, (quipu_token[]){BOS, HELLO, WORLD, EOS}, 4, "hello world");

    // Each character arrives a byte at a time, and comes out whole with its last.
    const char *characters[] = {"👩", "\xe2\x80\x8d", "👧", " ", "𠮷", "é"};
    for (size_t i = 0; i < COUNT(characters); i++) {
        for (const char *byte = characters[i]; *byte; byte++) {
            check_text(stream, &(quipu_token){(uint8_t)*byte}, 1, byte[1] ? "" : characters[i]);
        }
    }

    const uint8_t *bytes;
    size_t len;
    OK(quipu_token_get_bytes(model, WORLD, &bytes, &len, &error));
    CHECK(len == 6 && memcmp(bytes, " world", len) == 0);
    OK(quipu_token_get_bytes(model, 0xc3, &bytes, &len, &error));
    CHECK(len == 1 && bytes[0] == 0xc3);
    OK(quipu_token_get_bytes(model, EOS, &bytes, &len, &error));
    CHECK(len == 10 && memcmp(bytes, "<|im_end|>", len) == 0);
    FAILS(quipu_token_get_bytes(model, VOCAB_SIZE, &bytes, &len, &error), INVALID_ARGUMENT, "272");

    // A refused call takes none of its tokens.
    const char *text;
    check_text(stream, &(quipu_token){0xc3}, 1, "");
    quipu_token outside[] = {'x', VOCAB_SIZE};
    FAILS(quipu_detokenize(stream, outside, 2, &text, &len, &error), INVALID_ARGUMENT, "272");
    CHECK(same_text(text, len, ""));
    check_text(stream, (quipu_token[]){0xa9, 0xf0, 0x9f}, 3, "é");

    OK(quipu_detokenizer_finish(stream, &text, &len, &error));
    CHECK(same_text(text, len, "\xef\xbf\xbd"));
    OK(quipu_detokenize(stream, (quipu_token[]){'a', 0, 'b'}, 3, &text, &len, &error));
    CHECK(len == 3 && memcmp(text, "a\0b", 4) == 0);
    OK(quipu_detokenizer_finish(stream, &text, &len, &error));
    CHECK(same_text(text, len, ""));
    quipu_detokenizer_free(stream);

    DEFAULTS(quipu_detokenizer_options, options);
    options.show_special = true;
    OK(quipu_detokenizer_create(model, &options, &stream, &error));
    check_text(stream, (quipu_token[]){HELLO, EOS}, 2, "hello<|im_end|>");
    quipu_model_free(model);
    CHECK(quipu_detokenizer_ends_generation(stream, EOS));
    CHECK(!quipu_detokenizer_ends_generation(stream, HELLO));
    CHECK(!quipu_detokenizer_ends_generation(NULL, EOS));
    quipu_detokenizer_free(stream);

    quipu_model_options vocab_only = {.struct_size = sizeof vocab_only, .vocab_only = true};
    OK(quipu_model_load(TEXT("sentencepiece.gguf"), &vocab_only, &model, &error));
    for (options.whole_text = 0; options.whole_text < 2; options.whole_text++) {
        OK(quipu_detokenizer_create(model, &options, &stream, &error));
        check_text(stream, (quipu_token[]){3, 3}, 2, options.whole_text ? "hi hi" : " hi hi");
        quipu_detokenizer_free(stream);
    }
    quipu_model_free(model);
}

void pre_tokenizer(void) {
    for (quipu_bool vocab_only = 0; vocab_only < 2; vocab_only++) {
        DEFAULTS(quipu_model_options, options);
        options.vocab_only = vocab_only;
        quipu_model *model;
        FAILS(quipu_model_load(TEXT("no-pre.gguf"), &options, &model, &error), UNSUPPORTED,
              "pre_tokenizer");
        options.pre_tokenizer = "gpt-2";
        options.pre_tokenizer_len = 3;
        FAILS(quipu_model_load(TEXT("no-pre.gguf"), &options, &model, &error), INVALID_ARGUMENT,
              "'gpt'");
        options.pre_tokenizer_len = 5;
        OK(quipu_model_load(TEXT("no-pre.gguf"), &options, &model, &error));
        quipu_token tokens[3];
        size_t count;
        OK(quipu_tokenize(model, TEXT("hello world"), NULL, tokens, 3, &count, &error));
        CHECK(count == 3 && tokens[1] == HELLO && tokens[2] == WORLD);
        quipu_model_free(model);
    }
}

// The template engine panics on this, and the driver checks that nothing is printed.
void panicking_template(void) {
    quipu_model *model = load("model.gguf");
    const char *source = "{% for x in [1] %}{{ loop.cycle() }}{% endfor %}";
    quipu_template_options options = {sizeof options, 0, source, strlen(source)};
    size_t count;
    FAILS(quipu_tokenize_messages(model, NULL, 0, &options, NULL, 0, &count, &error), MALFORMED,
          "chat template");
    quipu_model_free(model);
}
