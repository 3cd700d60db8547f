// Scores each text by how close its meaning is to a query's, from -1 to 1.
//
//   cc examples/search.c -Iinclude -Ltarget/release -lquipu -o search
//   LD_LIBRARY_PATH=target/release ./search model.gguf "a pet" "The cat sleeps." "Prices rose."
#include <quipu.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define TRY(call) do { if ((call) != QUIPU_OK) goto done; } while (0)

int main(int argc, char **argv) {
    if (argc < 4) {
        fprintf(stderr, "usage: %s MODEL.gguf QUERY TEXT...\n", argv[0]);
        return 2;
    }
    const char *const *texts = (const char *const *)argv + 2; // The query is the first.
    size_t count = (size_t)argc - 2, lens[count];
    for (size_t i = 0; i < count; i++) lens[i] = strlen(texts[i]);

    int exit_status = 1;
    quipu_error *error = NULL;
    quipu_model *model = NULL;
    quipu_embedder *embedder = NULL;
    float *vectors = NULL;
    quipu_embedder_info info;
    quipu_embed_options options;
    quipu_embed_options_init(&options, sizeof options);

    TRY(quipu_model_load(argv[1], strlen(argv[1]), NULL, &model, &error));
    TRY(quipu_embedder_create(model, NULL, &embedder, &error));
    TRY(quipu_embedder_get_info(embedder, &info, sizeof info, &error));
    size_t len = info.vector_len;
    if (!(vectors = calloc(count * len, sizeof *vectors))) goto done;

    options.prefix = QUIPU_PREFIX_QUERY;
    TRY(quipu_embed(embedder, texts, lens, 1, &options, vectors, len, NULL, &error));
    options.prefix = QUIPU_PREFIX_DOCUMENT;
    TRY(quipu_embed(embedder, texts + 1, lens + 1, count - 1, &options, vectors + len,
                    (count - 1) * len, NULL, &error));

    for (size_t i = 1; i < count; i++) {
        float cosine = 0; // Each vector has length 1.
        for (size_t j = 0; j < len; j++) cosine += vectors[j] * vectors[i * len + j];
        printf("%.3f %s\n", cosine, texts[i]);
    }
    exit_status = 0;

done:
    if (error) fprintf(stderr, "error: %s\n", quipu_error_message(error, NULL));
    free(vectors);
    quipu_error_free(error);
    quipu_embedder_free(embedder);
    quipu_model_free(model);
    return exit_status;
}
