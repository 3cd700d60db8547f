// Answers one question, printing the reply as it comes.
//
//   cc examples/generate.c -Iinclude -Ltarget/release -lquipu -o generate
//   LD_LIBRARY_PATH=target/release ./generate model.gguf "Why is the sky blue?"
#include <quipu.h>
#include <stdio.h>
#include <string.h>

#define TRY(call) do { if ((call) != QUIPU_OK) goto done; } while (0)

int main(int argc, char **argv) {
    if (argc != 3) {
        fprintf(stderr, "usage: %s MODEL.gguf QUESTION\n", argv[0]);
        return 2;
    }
    quipu_error *error = NULL;
    quipu_model *model = NULL;
    quipu_context *context = NULL;
    quipu_sampler *sampler = NULL;
    quipu_detokenizer *stream = NULL;
    quipu_token prompt[4096], token;
    size_t count, len;
    const char *text;

    quipu_message question = {sizeof question, 0, "user", 4, argv[2], strlen(argv[2])};
    quipu_sampler_options sampling;
    quipu_sampler_options_init(&sampling, sizeof sampling);
    sampling.temperature = 0; // Always take the likeliest token.

    TRY(quipu_model_load(argv[1], strlen(argv[1]), NULL, &model, &error));
    TRY(quipu_context_create(model, NULL, &context, &error));
    TRY(quipu_sampler_create(model, &sampling, &sampler, &error));
    TRY(quipu_detokenizer_create(model, NULL, &stream, &error));

    TRY(quipu_tokenize_messages(model, &question, 1, NULL, prompt, 4096, &count, &error));
    TRY(quipu_decode(context, prompt, count, NULL, &error));
    for (int i = 0; i < 512; i++) {
        TRY(quipu_sample(sampler, context, &token, &error));
        if (quipu_detokenizer_ends_generation(stream, token)) break;
        TRY(quipu_detokenize(stream, &token, 1, &text, &len, &error));
        fwrite(text, 1, len, stdout);
        fflush(stdout);
        TRY(quipu_decode(context, &token, 1, NULL, &error));
    }
    TRY(quipu_detokenizer_finish(stream, &text, &len, &error));
    puts(text);

done:
    if (error) fprintf(stderr, "error: %s\n", quipu_error_message(error, NULL));
    int exit_status = error ? 1 : 0;
    quipu_error_free(error);
    quipu_detokenizer_free(stream);
    quipu_sampler_free(sampler);
    quipu_context_free(context);
    quipu_model_free(model);
    return exit_status;
}
