// What the library tells about itself and about a model.
#include "client.h"

void version(void) {
    size_t len;
    const char *text = quipu_version(&len);
    CHECK(same_text(text, len, PACKAGE_VERSION) && strcmp(quipu_version(NULL), text) == 0);
    CHECK(quipu_abi_version() == QUIPU_ABI_VERSION);
}

void model_info(void) {
    quipu_model *model = load("model.gguf");
    quipu_model_info info;
    OK(quipu_model_get_info(model, &info, sizeof info, &error));
    CHECK(info.struct_size == sizeof info);
    CHECK(same_text(info.architecture, info.architecture_len, "llama"));
    CHECK(info.vocab_size == VOCAB_SIZE && info.trained_context_len == TRAINED_LEN);
    CHECK(info.embedding_len == 64 && info.layer_count == 2);
    CHECK(info.bos_token == BOS && info.eos_token == EOS);
    CHECK(info.can_generate == 1 && info.pooling == QUIPU_POOLING_UNSPECIFIED);
    uint64_t layer = 64 * (2 + 64 + 32 + 32 + 64 + 3 * 96);
    CHECK(info.parameter_count == 2 * layer + 2 * 64 * VOCAB_SIZE + 64);
    CHECK(info.weight_bytes == sizeof(float) * info.parameter_count);
    quipu_model_free(model);
}

void metadata(void) {
    quipu_model *model = load("model.gguf");
    quipu_metadata_value value;
#define GET(key) quipu_model_get_metadata(model, TEXT(key), &value, sizeof value, &error)
#define AT(index) quipu_model_get_metadata_at(model, index, &value, sizeof value, &error)
#define ELEMENT(key, index) \
    quipu_model_get_metadata_element(model, TEXT(key), index, &value, sizeof value, &error)

    OK(GET("general.name"));
    quipu_metadata_value name = value;
    OK(GET("llama.block_count"));
    CHECK(value.value_type == QUIPU_VALUE_UINT && value.uint_value == 2 && value.int_value == 2);
    CHECK(value.text == NULL && value.array_len == 0);
    OK(GET("test.largest"));
    CHECK(value.uint_value == UINT64_MAX && value.int_value == 0);
    OK(GET("test.negative"));
    CHECK(value.value_type == QUIPU_VALUE_INT && value.int_value == -5 && value.uint_value == 0);
    OK(GET("llama.rope.freq_base"));
    CHECK(value.value_type == QUIPU_VALUE_FLOAT && value.float_value == 10000);
    OK(GET("tokenizer.ggml.add_bos_token"));
    CHECK(value.value_type == QUIPU_VALUE_BOOL && value.bool_value == 1);
    FAILS(GET("general.nam"), NOT_FOUND, "general.nam");
    FAILS(GET("a\0b"), NOT_FOUND, "'a\\0b'");

    OK(GET("tokenizer.ggml.tokens"));
    CHECK(value.value_type == QUIPU_VALUE_ARRAY && value.element_type == QUIPU_VALUE_TEXT);
    CHECK(value.array_len == VOCAB_SIZE);
    OK(ELEMENT("tokenizer.ggml.tokens", HELLO));
    quipu_metadata_value hello = value;
    OK(ELEMENT("tokenizer.ggml.token_type", EOS));
    CHECK(value.value_type == QUIPU_VALUE_INT && value.int_value == 3);
    OK(ELEMENT("test.texts", 0));
    CHECK(same_text(value.text, value.text_len, ""));
    OK(ELEMENT("test.texts", 1));
    CHECK(same_text(value.text, value.text_len, "a\xef\xbf\xbd"));
    FAILS(ELEMENT("test.texts", 2), INVALID_ARGUMENT, "2 elements");
    FAILS(ELEMENT("general.name", 0), INVALID_ARGUMENT, "array");
    FAILS(ELEMENT("absent", 0), NOT_FOUND, "absent");

    quipu_model_info info;
    OK(quipu_model_get_info(model, &info, sizeof info, &error));
    for (size_t i = 0; i < info.metadata_count; i++) {
        OK(AT(i));
        quipu_metadata_value by_key;
        OK(quipu_model_get_metadata(model, value.key, value.key_len, &by_key, sizeof by_key,
                                    &error));
        CHECK(memcmp(&value, &by_key, sizeof value) == 0);
    }
    CHECK(same_text(value.key, value.key_len, "test.texts"));
    FAILS(AT(info.metadata_count), INVALID_ARGUMENT, "index");

    // Text lent earlier has outlasted all the calls since.
    CHECK(name.value_type == QUIPU_VALUE_TEXT && same_text(name.text, name.text_len, "Tiny"));
    CHECK(same_text(name.key, name.key_len, "general.name"));
    CHECK(same_text(hello.text, hello.text_len, "hello"));
    quipu_model_free(model);
}
