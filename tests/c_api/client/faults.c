// Fails each thread, read and write of a job in turn.
#include <sys/wait.h>
#include <unistd.h>

#include "faults.h"

#ifdef __GLIBC__
void fail_each(Fault fault, Job *job, quipu_status expected) {
    int reported = 0;
    for (int spared = 0;; spared++) {
        arm(fault, spared);
        quipu_status status = job();
        bool came = disarm();
        bool is_reported = came && status != QUIPU_OK;
        expect(__FILE__, __LINE__, "the job", status, is_reported ? expected : QUIPU_OK, "");
        reported += is_reported;
        if (!came) break;
    }
    CHECK(reported > 0);
}

quipu_finish last_finish;

quipu_status finish(quipu_reply *reply) {
    quipu_status status = QUIPU_OK;
    for (quipu_event event = {0}; event.kind != QUIPU_EVENT_DONE;) {
        status = quipu_reply_next(reply, QUIPU_NO_LIMIT, &event, sizeof event, &error);
        CHECK(status == QUIPU_OK || event.finish == QUIPU_FINISH_FAILED);
        last_finish = event.finish;
    }
    quipu_reply_free(reply);
    return status;
}

quipu_status quantize_to(const char *path) {
    DEFAULTS(quipu_quantize_options, options);
    options.threads = 2;
    return quipu_quantize(TEXT("model.gguf"), path, strlen(path), TEXT("Q8_0"), &options, &error);
}

static quipu_status use_threads(void) {
    quipu_status status;
    quipu_model *model = load("model.gguf"), *embedding = load("embedding.gguf");
    quipu_team *team = NULL;
    quipu_context *context = NULL;
    quipu_embedder *embedder = NULL;
    quipu_conversation *conversation = NULL;
    quipu_reply *reply;
    quipu_chat_options options = chat_options();
    TRY(quipu_team_create(NULL, &team, &error));
    TRY(quipu_embedder_create(embedding, NULL, &embedder, &error));
    TRY(quipu_context_create(model, NULL, &context, &error));
    TRY(quipu_conversation_create(context, &options, &conversation, &error));
    TRY(quipu_conversation_send(conversation, TEXT("hello"), &reply, &error));
    TRY(finish(reply));
    TRY(quantize_to("small.gguf"));
done:
    if (context) {
        quipu_error *first = error;
        check_context(context);
        error = first;
    }
    quipu_conversation_free(conversation);
    quipu_context_free(context);
    quipu_embedder_free(embedder);
    quipu_team_free(team);
    quipu_model_free(embedding);
    quipu_model_free(model);
    return status;
}

static quipu_token first_prompt[1024];
static size_t first_prompt_len;

// What a template can do is found by trying it, where a refused thread must not pass for an answer.
static quipu_status lay_out_prompt(void) {
    static const char request[] = JSON({
        "messages": [{"role": "system", "content": "a"}, {"role": "user", "content": "b"}],
        "tools": [{"name": "f"}]
    });
    quipu_status status;
    quipu_model *model = load("model.gguf");
    quipu_context *context = NULL;
    quipu_chat *chat = NULL;
    quipu_token prompt[COUNT(first_prompt)];
    size_t len;
    TRY(quipu_context_create(model, NULL, &context, &error));
    TRY(quipu_chat_create(context, NULL, &chat, &error));
    TRY(quipu_chat_tokenize(chat, TEXT(request), prompt, COUNT(prompt), &len, &error));
    if (first_prompt_len == 0) memcpy(first_prompt, prompt, (first_prompt_len = len) * sizeof *prompt);
    CHECK(len == first_prompt_len && memcmp(prompt, first_prompt, len * sizeof *prompt) == 0);
done:
    quipu_chat_free(chat);
    quipu_context_free(context);
    quipu_model_free(model);
    return status;
}

void failing_threads(void) {
    fail_each(THREADS, use_threads, QUIPU_ERROR_OUT_OF_MEMORY);
    OK(lay_out_prompt());
    fail_each(THREADS, lay_out_prompt, QUIPU_ERROR_OUT_OF_MEMORY);
}

static quipu_context *saved_context;
static quipu_conversation *saved_conversation;

static void prepare_to_save(void) {
    quipu_model *model = load("model.gguf");
    saved_context = context_of(model, 256);
    quipu_model_free(model);
    quipu_chat_options options = chat_options();
    saved_conversation = converse(saved_context, &options);
    say(saved_conversation, "hello");
    check_context(saved_context);
}

static void free_saved(void) {
    quipu_conversation_free(saved_conversation);
    quipu_context_free(saved_context);
}

static quipu_status write_files(void) {
    quipu_status status;
    TRY(quipu_context_save(saved_context, TEXT("state"), &error));
    TRY(quipu_conversation_save(saved_conversation, TEXT("talk"), &error));
    TRY(quantize_to("small.gguf"));
done:
    return status;
}

static quipu_status read_files(void) {
    quipu_status status;
    quipu_model *model = NULL;
    quipu_adapter *adapter = NULL;
    DEFAULTS(quipu_model_options, options);
    options.no_mmap = true;
    TRY(quipu_model_load(TEXT("small.gguf"), &options, &model, &error));
    TRY(quipu_adapter_load(model, TEXT("a.gguf"), NULL, &adapter, &error));
    TRY(quipu_context_restore(saved_context, TEXT("state"), &error));
    TRY(quipu_conversation_restore(saved_conversation, TEXT("talk"), NULL, 0, &error));
done:
    quipu_adapter_free(adapter);
    quipu_model_free(model);
    quipu_error *first = error;
    CHECK(token_count(saved_context) == 2 && message_count(saved_conversation) == 2);
    error = first;
    return status;
}

void failing_reads(void) {
    prepare_to_save();
    OK(write_files());
    fail_each(READS, read_files, QUIPU_ERROR_IO);
    check_logits(saved_context);
    free_saved();
}

static quipu_status replace_files(void) {
    size_t before = entries_in(".");
    quipu_status status = write_files();
    quipu_error *first = error;
    CHECK(entries_in(".") == before);
    OK(read_files());
    error = first;
    return status;
}

void failing_writes(void) {
    prepare_to_save();
    OK(write_files());
    fail_each(WRITES, replace_files, QUIPU_ERROR_IO);
    free_saved();
}

// A fault in the cache never stops a reply, or changes it.
static quipu_status cache_answers(void) {
    static Answer first;
    quipu_status status;
    quipu_answer_cache *cache = NULL;
    quipu_buffer *listing = NULL;
    TRY(quipu_answer_cache_open(TEXT("answers"), NULL, &cache, &error));
    quipu_chat_options options = chat_options();
    options.answer_cache = cache;
    for (int turn = 0; turn < 2; turn++) {
        quipu_conversation *conversation = converse(saved_context, &options);
        Answer answer = say(conversation, "hello");
        quipu_conversation_free(conversation);
        if (first.count == 0) first = answer;
        CHECK(answer.count == first.count && strcmp(answer.text, first.text) == 0);
    }
    TRY(quipu_answer_cache_list(cache, 0, 10, &listing, &error));
    TRY(quipu_answer_cache_clear(cache, &error));
done:
    quipu_buffer_free(listing);
    quipu_answer_cache_free(cache);
    return status;
}

void failing_answer_cache(void) {
    prepare_to_save();
    fail_each(WRITES, cache_answers, QUIPU_ERROR_IO);
    // SQLite takes EIO for damage.
    fail_each(READS, cache_answers, QUIPU_ERROR_MALFORMED);
    free_saved();
}

void dying_in_a_write(void) {
    for (int spared = 0, status;; spared++) {
        // No thread of the library's is running here.
        pid_t child = fork();
        if (child == 0) {
            prepare_to_save();
            OK(write_files());
            arm(DEATH_IN_A_WRITE, spared);
            OK(write_files());
            free_saved();
            _exit(0);
        }
        CHECK(waitpid(child, &status, 0) == child && WIFEXITED(status));
        prepare_to_save();
        OK(read_files());
        check_logits(saved_context);
        free_saved();
        if (WEXITSTATUS(status) == DIED) continue;
        CHECK(WEXITSTATUS(status) == 0 && spared >= 9);
        return;
    }
}
#endif
