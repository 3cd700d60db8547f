// LoRA adapters.
#include <fcntl.h>
#include <math.h>
#include <unistd.h>

#include "client.h"

#define LIST(...) (const quipu_adapter *[]){__VA_ARGS__}

static quipu_adapter *adapter_of(const quipu_model *model, const char *path) {
    quipu_adapter *adapter;
    OK(quipu_adapter_load(model, path, strlen(path), NULL, &adapter, &error));
    return adapter;
}

void adapters(void) {
    quipu_model *model = load("model.gguf");
    quipu_context *context = context_of(model, 16), *other = context_of(model, 16);
    quipu_adapter *a = adapter_of(model, "a.gguf"), *b = adapter_of(model, "b.gguf");
    quipu_model_free(model);

    // A token from before the change is computed again.
    OK(quipu_decode(context, (quipu_token[]){HELLO}, 1, NULL, &error));
    OK(quipu_context_set_adapters(context, LIST(a), NULL, 1, &error));
    const float *logits;
    size_t count;
    FAILS(quipu_context_get_logits(context, &logits, &count, &error), INVALID_ARGUMENT, "no logits");
    OK(quipu_decode(context, (quipu_token[]){WORLD}, 1, NULL, &error));
    check_logits_in(context, "a.logits");
    check_context(other);

    OK(quipu_context_set_adapters(other, LIST(a, b), (float[]){0, 0}, 2, &error));
    check_context(other);
    OK(quipu_context_set_adapters(context, LIST(a, b), (float[]){0.5f, -2}, 2, &error));
    quipu_adapter_free(a);
    quipu_adapter_free(b);
    check_context_with(context, "both.logits");
    OK(quipu_context_set_adapters(context, NULL, NULL, 0, &error));
    check_context(context);
    quipu_context_free(context);
    quipu_context_free(other);

    model = load("embedding.gguf");
    quipu_embedder *embedder = embedder_of(model, 0);
    a = adapter_of(model, "a.gguf");
    OK(quipu_embedder_set_adapters(embedder, LIST(a), (float[]){3}, 1, &error));
    quipu_adapter_free(a);
    quipu_model_free(model);
    check_vectors(embedder, NULL, "a.vectors");
    OK(quipu_embedder_set_adapters(embedder, NULL, NULL, 0, &error));
    check_vectors(embedder, NULL, "default.vectors");
    quipu_embedder_free(embedder);
}

void adapter_sources(void) {
    quipu_model *model = load("model.gguf");
    quipu_context *context = context_of(model, 16);
    quipu_adapter *adapter;
    Loan loan;
    quipu_memory_part in_memory = lend("a.gguf", &loan), cut = in_memory;
    cut.len /= 2;
    FAILS(quipu_adapter_load_memory(model, &cut, 1, NULL, &adapter, &error), TRUNCATED, "");
    OK(quipu_adapter_load_memory(model, &in_memory, 1, NULL, &adapter, &error));
    OK(quipu_context_set_adapters(context, LIST(adapter), NULL, 1, &error));
    quipu_adapter_free(adapter);
    check_context_with(context, "a.logits");
    CHECK(loan.releases == 0);

    int package = open("app.apk", O_RDWR | O_CREAT | O_TRUNC, 0600);
    quipu_file_part in_file = pack(package, "a.gguf");
    DEFAULTS(quipu_adapter_options, options);
    OK(quipu_adapter_load_descriptors(model, &in_file, 1, &options, &adapter, &error));
    CHECK(close(package) == 0);
    OK(quipu_context_set_adapters(context, LIST(adapter), NULL, 1, &error));
    CHECK(loan.releases == 1);
    check_context_with(context, "a.logits");

    free(loan.allocation);
    quipu_context_free(context);
    quipu_model_free(model);
    quipu_adapter_free(adapter);
}

void adapter_misuse(void) {
    quipu_model *model = load("model.gguf"), *twin = load("model.gguf"), *no_model;
    quipu_context *context = context_of(model, 16);
    quipu_adapter *a = adapter_of(model, "a.gguf"), *foreign = adapter_of(twin, "a.gguf"), *none = a;
    OK(quipu_context_set_adapters(context, LIST(a), NULL, 1, &error));
    check_context_with(context, "a.logits");

    IS_NULL(quipu_adapter_load(NULL, TEXT("a.gguf"), NULL, &none, &error), "model");
    IS_NULL(quipu_adapter_load(model, NULL, 1, NULL, &none, &error), "path");
    IS_NULL(quipu_adapter_load(model, TEXT("a.gguf"), NULL, NULL, &error), "adapter");
    IS_NULL(quipu_adapter_load_memory(model, NULL, 1, NULL, &none, &error), "parts");
    IS_NULL(quipu_adapter_load_descriptors(model, NULL, 1, NULL, &none, &error), "parts");
    FAILS(quipu_adapter_load(model, TEXT("absent.gguf"), NULL, &none, &error), IO, "absent.gguf");
    FAILS(quipu_adapter_load(model, TEXT("model.gguf"), NULL, &none, &error), INVALID_ARGUMENT,
          "adapter");
    FAILS(quipu_adapter_load(model, TEXT("wider.gguf"), NULL, &none, &error), INVALID_ARGUMENT,
          "attn_q");
    FAILS(quipu_adapter_load(model, TEXT("a.gguf"), &(quipu_adapter_options){8, 1}, &none, &error),
          UNSUPPORTED, "reserved");
    FAILS(quipu_model_load(TEXT("a.gguf"), NULL, &no_model, &error), INVALID_ARGUMENT, "adapter");
    CHECK(none == NULL);

    IS_NULL(quipu_context_set_adapters(NULL, LIST(a), NULL, 1, &error), "context");
    IS_NULL(quipu_embedder_set_adapters(NULL, LIST(a), NULL, 1, &error), "embedder");
    IS_NULL(quipu_context_set_adapters(context, NULL, NULL, 1, &error), "adapters");
    IS_NULL(quipu_context_set_adapters(context, LIST(a, NULL), NULL, 2, &error), "adapters[1]");
    FAILS(quipu_context_set_adapters(context, LIST(a), NULL, SIZE_MAX, &error), INVALID_ARGUMENT,
          "impossible length");
    FAILS(quipu_context_set_adapters(context, LIST(a), (float[]){NAN}, 1, &error), INVALID_ARGUMENT,
          "scale");
    FAILS(quipu_context_set_adapters(context, LIST(a, foreign), NULL, 2, &error), INVALID_ARGUMENT,
          "another model");
    check_logits_in(context, "a.logits");
    check_context_with(context, "a.logits");

    quipu_adapter_free(NULL);
    quipu_adapter_free(a);
    quipu_adapter_free(foreign);
    quipu_context_free(context);
    quipu_model_free(model);
    quipu_model_free(twin);
}
