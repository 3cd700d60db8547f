// Prints what libllama makes of some tokens, as raw floats: a vector, or logits for each token.
//
// usage: outputs logits|vector CONTEXT MODEL [ADAPTER SCALE]... <TOKENS

#include <llama.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_ADAPTERS = 8 };

static void require(bool holds, const char *step) {
    if (!holds) {
        fprintf(stderr, "cannot %s\n", step);
        exit(1);
    }
}

static void log_errors(enum ggml_log_level level, const char *text, void *unused) {
    (void)unused;
    if (level == GGML_LOG_LEVEL_ERROR) fputs(text, stderr);
}

int main(int argc, char **argv) {
    require(argc >= 4 && argc <= 4 + 2 * MAX_ADAPTERS, "read the arguments");
    bool embeds = strcmp(argv[1], "vector") == 0;
    int capacity = atoi(argv[2]);

    llama_log_set(log_errors, NULL);
    llama_backend_init();
    struct llama_model *model = llama_model_load_from_file(argv[3], llama_model_default_params());
    require(model, "load the model");
    struct llama_context_params options = llama_context_default_params();
    options.n_ctx = options.n_batch = options.n_ubatch = capacity;
    options.n_threads = options.n_threads_batch = 1;
    options.embeddings = embeds;
    // Its flash attention on the CPU may sum in f16, which would blur the comparison.
    options.flash_attn_type = LLAMA_FLASH_ATTN_TYPE_DISABLED;
    struct llama_context *context = llama_init_from_model(model, options);
    require(context, "make a context");

    struct llama_adapter_lora *adapters[MAX_ADAPTERS];
    float scales[MAX_ADAPTERS];
    int adapter_count = (argc - 4) / 2;
    for (int index = 0; index < adapter_count; index++) {
        adapters[index] = llama_adapter_lora_init(model, argv[4 + 2 * index]);
        require(adapters[index], "load an adapter");
        scales[index] = strtof(argv[5 + 2 * index], NULL);
    }
    require(llama_set_adapters_lora(context, adapters, adapter_count, scales) == 0, "adapt");

    struct llama_batch batch = llama_batch_init(capacity, 0, 1);
    for (int at = 0; at < capacity && scanf("%d", &batch.token[at]) == 1; at++) {
        batch.pos[at] = at;
        batch.n_seq_id[at] = 1;
        batch.seq_id[at][0] = 0;
        batch.logits[at] = true;
        batch.n_tokens = at + 1;
    }
    require(llama_decode(context, batch) == 0, "decode");

    const float *values = embeds ? llama_get_embeddings_seq(context, 0) : llama_get_logits(context);
    require(values, "find the output");
    size_t vocabulary = llama_vocab_n_tokens(llama_model_get_vocab(model));
    size_t count = embeds ? (size_t)llama_model_n_embd_out(model) : batch.n_tokens * vocabulary;
    require(fwrite(values, sizeof *values, count, stdout) == count, "write the output");
    return 0;
}
