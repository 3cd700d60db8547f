// What an app does to a context in the middle of its work.
#include <dirent.h>
#include <stdatomic.h>
#include <unistd.h>

#include "replies.h"

enum { LONG = 4000, SHORT = 200, A_WHILE = 30000 };

static quipu_token prompt[LONG];
static quipu_model *model;
static quipu_sampler *sampler;

static void set_up(void) {
    model = load("model.gguf");
    sampler = sampler_of(model);
    prompt_of(1, prompt, LONG);
}

static void check_reply(quipu_context *context, const Answer *expected) {
    Answer answer = drain(submit(context, prompt, SHORT, request_of(sampler, REPLY_LEN)));
    CHECK(same_tokens(&answer, expected));
}

// Nothing ends this reply but a cancel: if nobody pulls, it waits.
static quipu_reply *endless(quipu_context *context, size_t count) {
    quipu_request_options request = request_of(sampler, QUIPU_NO_LIMIT);
    request.shift = true;
    return submit(context, prompt, count, request);
}

// Returns once the library's threads are all asleep and none has woken for a while.
static void wait_for_sleep(void) {
#ifdef __linux__
    for (long before = -1, switches;; before = switches, usleep(A_WHILE)) {
        DIR *tasks = opendir("/proc/self/task");
        int running = 0;
        switches = 0;
        for (struct dirent *task; (task = readdir(tasks));) {
            if (task->d_name[0] == '.' || atoi(task->d_name) == getpid()) continue;
            char line[300];
            snprintf(line, sizeof line, "/proc/self/task/%s/status", task->d_name);
            FILE *status = fopen(line, "r");
            while (status && fgets(line, sizeof line, status)) {
                running += strncmp(line, "State:\tR", 8) == 0;
                if (strstr(line, "ctxt_switches:")) switches += atol(strchr(line, ':') + 1);
            }
            if (status) fclose(status);
        }
        closedir(tasks);
        if (running == 0 && switches == before) return;
    }
#else
    usleep(A_WHILE);
#endif
}

typedef struct {
    quipu_context *context;
    atomic_int status;
} Decode;

static void *decode_long_prompt(void *argument) {
    Decode *decode = argument;
    decode->status = quipu_decode(decode->context, prompt, LONG, NULL, NULL);
    return NULL;
}

void memory_budget(void) {
    set_up();
    Answer expected = lone(model, prompt, SHORT);
    DEFAULTS(quipu_context_options, options);
    options.context_len = 256;
    options.memory_budget = 1;
    quipu_memory_plan plan;
    OK(quipu_plan_context(model, &options, NULL, 0, &plan, sizeof plan, &error));
    quipu_context *context;
    options.memory_budget = plan.total - 1;
    FAILS(quipu_context_create(model, &options, &context, &error), OUT_OF_MEMORY, "budget");
    options.memory_budget = plan.total;
    context = create(model, &options);

    for (quipu_trim level = QUIPU_TRIM_SCRATCH; level <= QUIPU_TRIM_ALL; level++) {
        check_reply(context, &expected);
        uint64_t used = stats_of(context).cache_bytes;
        CHECK(used > 0 && used <= plan.cache);
        OK(quipu_context_trim(context, level, &error));
        CHECK(stats_of(context).cache_bytes == (level == QUIPU_TRIM_SCRATCH ? used : 0));
    }
    quipu_reply *reply = submit(context, prompt, SHORT, request_of(sampler, REPLY_LEN));
    Answer answer = {0};
    while (pull(reply, 0, &answer).kind != QUIPU_EVENT_DONE) {
        if (answer.count % 8 == 1) OK(quipu_context_trim(context, QUIPU_TRIM_ALL, &error));
    }
    CHECK(same_tokens(&answer, &expected));
    quipu_reply_free(reply);

    OK(quipu_decode(context, prompt, SHORT - 1, NULL, &error));
    OK(quipu_context_trim(context, QUIPU_TRIM_ALL, &error));
    OK(quipu_decode(context, prompt + SHORT - 1, 1, NULL, &error));
    answer = go_on(model, context);
    CHECK(same_tokens(&answer, &expected));
    quipu_context_free(context);
}

void going_to_the_background(void) {
    set_up();
    Answer expected = lone(model, prompt, LONG), answer = {0};
    DEFAULTS(quipu_context_options, options);
    options.batch_len = 16;
    quipu_context *context = create(model, &options);
    quipu_reply *reply = submit(context, prompt, LONG, request_of(sampler, REPLY_LEN));
    while (answer.progress == 0) pull(reply, QUIPU_NO_LIMIT, &answer);
    OK(quipu_context_pause(context, &error));
    quipu_stats before = stats_of(context);
    wait_for_sleep();
    CHECK(before.paused && stats_of(context).passes <= before.passes + 1);
    OK(quipu_context_resume(context, &error));
    pull_rest(reply, &answer);
    CHECK(same_tokens(&answer, &expected));

    // One reply can wait while another goes on.
    OK(quipu_context_pause(context, &error));
    reply = submit(context, prompt, LONG, request_of(sampler, REPLY_LEN));
    OK(quipu_reply_pause(reply, &error));
    OK(quipu_context_resume(context, &error));
    CHECK(drain(submit(context, prompt, 5, request_of(sampler, 5))).count == 5);
    answer = (Answer){0};
    while (pull(reply, 1, &answer).kind != QUIPU_EVENT_NONE) CHECK(answer.count == 0);
    OK(quipu_reply_resume(reply, &error));
    pull_rest(reply, &answer);
    CHECK(same_tokens(&answer, &expected));

    OK(quipu_context_trim(context, QUIPU_TRIM_ALL, &error));
    OK(quipu_context_pause(context, &error));
    Decode decode = {context, -1};
    pthread_t thread = start(decode_long_prompt, &decode);
    wait_for_sleep();
    CHECK(decode.status == -1);
    OK(quipu_context_resume(context, &error));
    pthread_join(thread, NULL);
    CHECK(decode.status == QUIPU_OK && stats_of(context).decode_done == LONG);
    answer = go_on(model, context);
    CHECK(same_tokens(&answer, &expected));

    OK(quipu_context_pause(context, &error));
    reply = submit(context, prompt, 5, request_of(sampler, 5));
    quipu_context_free(context);
    CHECK(drain(reply).count == 5);
}

static void *keep_a_core_busy(void *stop) {
    while (!*(atomic_bool *)stop) continue;
    return NULL;
}

void too_many_threads(void) {
    set_up();
    Answer expected = lone(model, prompt, SHORT);
    atomic_bool stop = false;
    pthread_t other_work = start(keep_a_core_busy, &stop);
    uint32_t counts[] = {0, 8, 200}, processors = (uint32_t)sysconf(_SC_NPROCESSORS_ONLN);
    for (size_t i = 0; i < COUNT(counts); i++) {
        DEFAULTS(quipu_context_options, options);
        options.threads = counts[i];
        quipu_context *context = create(model, &options);
        check_reply(context, &expected);
        OK(quipu_context_set_threads(context, counts[i], UINT32_MAX, &error));
        check_reply(context, &expected);
        quipu_stats stats = stats_of(context);
        CHECK(stats.threads >= 1 && stats.threads <= stats.batch_threads);
        CHECK(stats.batch_threads <= processors);
        quipu_context_free(context);
    }
    stop = true;
    pthread_join(other_work, NULL);
}

void cancelling(void) {
    set_up();
    const quipu_token hi[] = {'h', 'i'};
    Answer expected = lone(model, hi, 2);
    quipu_context *context = context_of(model, 0);
    for (unsigned round = 0; round < 100; round++) {
        prompt_of(round, prompt, LONG);
        quipu_reply *reply = endless(context, LONG);
        usleep(round * 50);
        OK(round % 2 ? quipu_reply_cancel(reply, &error) : quipu_context_cancel(context, &error));
        uint64_t passes = stats_of(context).passes;
        CHECK(drain(reply).summary.finish == QUIPU_FINISH_CANCELLED);
        CHECK(stats_of(context).passes <= passes + 1);
        Answer answer = drain(submit(context, hi, 2, request_of(sampler, REPLY_LEN)));
        CHECK(same_tokens(&answer, &expected));
    }

    check_context(context);
    OK(quipu_context_pause(context, &error));
    Decode decode = {context, -1};
    pthread_t thread = start(decode_long_prompt, &decode);
    while (decode.status == -1) {
        OK(quipu_context_cancel(context, &error));
        usleep(1000);
    }
    pthread_join(thread, NULL);
    OK(quipu_context_resume(context, &error));
    CHECK(decode.status == QUIPU_ERROR_CANCELLED && token_count(context) == 2);
    check_context(context);
    quipu_context_free(context);
}

void rate_cap(void) {
    set_up();
    Answer expected = lone(model, prompt, SHORT), answer = {0};
    quipu_context *context = context_of(model, 0);
    // At this rate, the second token would come long after the test is given up.
    OK(quipu_context_set_rate_cap(context, 0.001f, &error));
    quipu_reply *reply = submit(context, prompt, SHORT, request_of(sampler, REPLY_LEN));
    while (stats_of(context).generated_tokens == 0) usleep(1000);
    wait_for_sleep();
    CHECK(stats_of(context).generated_tokens == 1);

    OK(quipu_context_set_rate_cap(context, 8, &error));
    while (answer.count < 3) pull(reply, QUIPU_NO_LIMIT, &answer);
    OK(quipu_context_set_threads(context, 1, 1, &error));
    OK(quipu_context_set_rate_cap(context, 0, &error));
    pull_rest(reply, &answer);
    CHECK(same_tokens(&answer, &expected) && stats_of(context).threads == 1);
    wait_for_sleep();

    // A reply that nobody pulls from stops too.
    reply = endless(context, 5);
    wait_for_sleep();
    check_reply(context, &expected);
    quipu_reply_free(reply);
    quipu_context_free(context);
}

typedef struct {
    quipu_context *context;
    unsigned seed;
} Client;

static void *ask_many_times(void *argument) {
    Client *client = argument;
    for (unsigned round = 0; round < 5; round++) {
        quipu_token own[70];
        Answer expected = lone(model, prompt_of(client->seed + round, own, 70), 70);
        Answer answer = drain(submit(client->context, own, 70, request_of(sampler, REPLY_LEN)));
        CHECK(same_tokens(&answer, &expected));
    }
    return NULL;
}

void two_contexts(void) {
    set_up();
    quipu_team *team;
    OK(quipu_team_create(NULL, &team, &error));
    DEFAULTS(quipu_context_options, options);
    options.team = team;
    quipu_context *contexts[] = {context_of(model, 0), create(model, &options), create(model, &options)};
    quipu_team_free(team);
    // The first context has two clients.
    Client clients[4];
    pthread_t threads[4];
    for (unsigned i = 0; i < 4; i++) {
        clients[i] = (Client){contexts[i % 3], 10 * i};
        threads[i] = start(ask_many_times, &clients[i]);
    }
    for (size_t i = 0; i < 4; i++) pthread_join(threads[i], NULL);

    quipu_reply *reply = endless(contexts[0], 5);
    FAILS(quipu_decode(contexts[0], prompt, 1, NULL, &error), BUSY, "");
    quipu_reply_free(reply);
    check_context(contexts[0]);
    for (size_t i = 0; i < COUNT(contexts); i++) quipu_context_free(contexts[i]);
}

static void count_message(void *count, quipu_log_level level, const char *text, size_t len) {
    (void)level, (void)text, (void)len;
    ++*(atomic_int *)count;
}

static void *free_model(void *handle) {
    quipu_model_free(handle);
    return NULL;
}

static void *pull_until_cancelled(void *reply) {
    quipu_event event = {0};
    while (event.kind != QUIPU_EVENT_DONE) {
        quipu_status status = quipu_reply_next(reply, QUIPU_NO_LIMIT, &event, sizeof event, NULL);
        CHECK(status == QUIPU_OK || status == QUIPU_ERROR_BUSY);
    }
    CHECK(event.finish == QUIPU_FINISH_CANCELLED);
    return NULL;
}

static void check_failure(void) {
    quipu_model *broken = load("nan.gguf");
    quipu_context *context = context_of(broken, 0);
    quipu_reply *reply = submit(context, prompt, 5, request_of(NULL, 5));
    quipu_event event;
    quipu_status status;
    while ((status = quipu_reply_next(reply, QUIPU_NO_LIMIT, &event, sizeof event, &error)) == QUIPU_OK) {
        CHECK(event.kind == QUIPU_EVENT_PROGRESS);
    }
    FAILS(status, INVALID_ARGUMENT, "NaN");
    CHECK(event.kind == QUIPU_EVENT_DONE && event.finish == QUIPU_FINISH_FAILED);
    FAILS(quipu_reply_next(reply, 0, &event, sizeof event, &error), INVALID_ARGUMENT, "over");
    quipu_reply_free(reply);
    quipu_context_free(context);
    quipu_model_free(broken);
}

void endings(void) {
    static atomic_int messages;
    OK(quipu_set_log_callback(count_message, &messages, QUIPU_LOG_DEBUG, &error));
    set_up();
    check_failure();

    // A reply outlives the handles that it came from.
    Answer expected = lone(model, prompt, LONG);
    quipu_context *context = context_of(model, 0);
    quipu_reply *reply = submit(context, prompt, LONG, request_of(sampler, REPLY_LEN));
    quipu_reply *waiting = endless(context, 9), *unread = endless(context, 7);
    pthread_t thread = start(free_model, model);
    quipu_context_free(context);
    quipu_sampler_free(sampler);
    pthread_join(thread, NULL);
    Answer answer = drain(reply);
    CHECK(same_tokens(&answer, &expected));

    // A second pull is refused while one waits, and a cancel ends the wait.
    OK(quipu_reply_pause(waiting, &error));
    thread = start(pull_until_cancelled, waiting);
    quipu_event event;
    while (quipu_reply_next(waiting, 0, &event, sizeof event, NULL) != QUIPU_ERROR_BUSY) usleep(100);
    OK(quipu_reply_cancel(waiting, &error));
    pthread_join(thread, NULL);
    quipu_reply_free(waiting);

    quipu_reply_free(unread);
    int before = messages;
    wait_for_sleep();
    CHECK(before > 0 && messages == before);
}

void exit_mid_reply(void) {
    set_up();
    Answer answer = {0};
    // Static, so that a leak checker sees that it is still in use.
    static quipu_context *volatile context;
    context = context_of(model, 0);
    quipu_reply *reply = endless(context, SHORT);
    while (answer.count == 0) pull(reply, QUIPU_NO_LIMIT, &answer);
    exit(0);
}
