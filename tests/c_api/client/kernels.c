// Takes every format through each driver of each instruction set, so that a sanitizer sees them all.
#include <dirent.h>

#include "client.h"

enum { PROMPT_LEN = 13 };

// False if the processor lacks `isa`.
static bool compute(const quipu_model *model, const char *isa, size_t batch_len, quipu_cache_type cache,
                    float *logits) {
    DEFAULTS(quipu_context_options, options);
    options.isa = isa, options.isa_len = strlen(isa);
    options.context_len = 64, options.batch_len = batch_len, options.threads = options.batch_threads = 1;
    options.key_type = options.value_type = cache;
    quipu_context *context;
    if (quipu_context_create(model, &options, &context, NULL) != QUIPU_OK) return false;
    quipu_token prompt[PROMPT_LEN];
    for (size_t i = 0; i < PROMPT_LEN; i++) prompt[i] = 19 * i;
    const float *lent;
    size_t count;
    OK(quipu_decode(context, prompt, PROMPT_LEN, NULL, &error));
    OK(quipu_context_get_logits(context, &lent, &count, &error));
    CHECK(count == VOCAB_SIZE);
    memcpy(logits, lent, count * sizeof *lent);
    quipu_context_free(context);
    return true;
}

static void compare_kernels(const char *path, quipu_cache_type cache) {
    static const char *const isas[] = {"avx2", "avx-vnni", "avx512", "avx512-vnni",
                                       "neon", "neon-dotprod", "neon-i8mm"};
    static const size_t batch_lens[] = {1, 2, 3, 4, 5, PROMPT_LEN};
    DEFAULTS(quipu_model_options, options);
    options.no_mmap = true;
    quipu_model *model;
    OK(quipu_model_load(path, strlen(path), &options, &model, &error));
    float expected[VOCAB_SIZE], logits[VOCAB_SIZE];
    CHECK(compute(model, "scalar", PROMPT_LEN, cache, expected));
    for (size_t isa = 0; isa < COUNT(isas); isa++) {
        for (size_t i = 0; i < COUNT(batch_lens) && compute(model, isas[isa], batch_lens[i], cache, logits); i++) {
            if (memcmp(logits, expected, sizeof logits) != 0) fail(__FILE__, __LINE__, path, isas[isa]);
        }
    }
    quipu_model_free(model);
}

void every_kernel(void) {
    static const quipu_cache_type caches[] = {QUIPU_CACHE_F16, QUIPU_CACHE_Q8_0, QUIPU_CACHE_Q4_0};
    DIR *folder = opendir(".");
    size_t formats = 0;
    for (struct dirent *entry; (entry = readdir(folder));) {
        if (strstr(entry->d_name, "format-")) compare_kernels(entry->d_name, caches[formats++ % COUNT(caches)]);
    }
    closedir(folder);
    CHECK(formats >= 28);
}
