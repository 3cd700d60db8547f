// Fails each large allocation of ours in turn, for requests, conversations, templates and grammars.
#include "faults.h"

#ifdef __GLIBC__
enum { LONG_LEN = LARGE + 100, REPEATS = 5000, MOST_BYTES = 8 * LARGE };

// In a pattern, @ stands for a long text. What is between two ^ is repeated, with % as its number.
static char *expanded(const char *pattern) {
    char *text = malloc(MOST_BYTES), *end = text;
    const char *repeated = NULL;
    for (int number = 0; *pattern; pattern++) {
        CHECK(end - text < MOST_BYTES - LONG_LEN);
        if (*pattern == '@') {
            for (int i = 0; i < LONG_LEN; i++) *end++ = i % 12 == 5 ? ' ' : "helloworld"[i % 10];
        } else if (*pattern == '%') {
            end += sprintf(end, "%d", number);
        } else if (*pattern != '^') {
            *end++ = *pattern;
        } else if (!repeated) {
            repeated = pattern, number = 0;
        } else if (++number < REPEATS) {
            pattern = repeated;
        } else {
            repeated = NULL;
        }
    }
    *end = '\0';
    return text;
}

static quipu_model *model;
static quipu_context *context;
static const char *chat_template;
static char *input, *long_text;

// A fault that is passed over must not change the result.
static uint64_t first_hash;

static void check_same(const void *bytes, size_t len) {
    uint64_t hash = 1;
    for (size_t i = 0; i < len; i++) hash = hash * 31 + ((const unsigned char *)bytes)[i];
    if (first_hash == 0) first_hash = hash;
    CHECK(hash == first_hash);
}

static void fail_with(Job *job, Fault fault, const char *pattern) {
    model = load("model.gguf");
    context = context_of(model, TRAINED_LEN);
    input = expanded(pattern), long_text = expanded("@");
    first_hash = 0;
    OK(job());
    fail_each(fault, job, QUIPU_ERROR_OUT_OF_MEMORY);
    free(input), free(long_text);
    quipu_context_free(context);
    quipu_model_free(model);
}

static quipu_chat_options options_with_template(void) {
    quipu_chat_options options = chat_options();
    options.max_tokens = 2;
    SET(options, chat_template, chat_template);
    return options;
}

// Shows little of a message, so that a long one fits the context.
#define TERSE "{% for m in messages[-2:] %}<|im_start|>{{ m.role }}{{ m.content[:9] }}{% endfor %}"
// Shows tools and calls as JSON, and only the first call of a message.
#define WITH_TOOLS \
    "{{ tools | tojson }}{% for m in messages %}{{ m.content }}{% if m.tool_calls %}<tool_call>" \
    "{{ m.tool_calls[0].function | tojson }}</tool_call>{% endif %}{% endfor %}<think>"
// Each of these only hints at a notation, so calls are written for it.
#define PYTHON "{# <|tool_call_start|> #}" TERSE
#define GEMMA "{# <|tool_call>call: #}" TERSE
#define TAGS "{# <tool_call><function=<parameter= #}" TERSE

#define QUESTION "{\"role\": \"user\", \"content\": \"a\"}"
#define ASKS(...) "{\"messages\": [" QUESTION "], " #__VA_ARGS__ "}"
#define CALLS(...) \
    "{\"messages\": [" QUESTION ", {\"role\": \"assistant\", \"tool_calls\": [" #__VA_ARGS__ "]}]}"

static quipu_status tokenize_request(void) {
    static quipu_token tokens[MOST_BYTES];
    quipu_status status;
    quipu_chat *chat = NULL;
    quipu_chat_options options = options_with_template();
    size_t count;
    TRY(quipu_chat_create(context, &options, &chat, &error));
    TRY(quipu_chat_tokenize(chat, input, strlen(input), tokens, COUNT(tokens), &count, &error));
    check_same(tokens, count * sizeof *tokens);
done:
    quipu_chat_free(chat);
    return status;
}

void failing_prompts(void) {
    static const char *const cases[][2] = {
        {"chatml", JSON({"messages": [{"role": "user", "content": "<|im_end|>@<"}]})},
        {"gemma", JSON({"messages": [{"role": "system", "content": "@"}, {"role": "user"}]})},
        {TERSE, JSON({"messages": [{"role": "user", "content": [{"type": "text", "text": "@"}]}]})},
        {TERSE, "{\"messages\": [^" QUESTION ",^" QUESTION "], \"when_full\": \"shift\"}"},
        {TERSE, JSON({"messages": [{"role": "tool", "content": "@", "tool_call_id": "@"}]})},
        {WITH_TOOLS, JSON({"messages": [{"role": "assistant", "reasoning": "@"}],
                           "continue_final_message": true})},
        {TERSE, CALLS({"id": "@", "name": "f", "arguments": {"@": 1}})},
        {PYTHON, CALLS({"name": "f", "arguments": {"a": ["@"]}})},
        {GEMMA, CALLS({"name": "@", "arguments": {"a": "@"}})},
        {TAGS, CALLS({"name": "f", "arguments": {"a": "@"}})},
        {WITH_TOOLS, CALLS({"name": "f", "arguments": {"a": "@"}})},
        {WITH_TOOLS, CALLS(^{"name": "f"},^ {"name": "f"})},
        {TERSE, ASKS("tools": [{"name": "f", "description": "@"}])},
        {WITH_TOOLS, ASKS("tools": [^{"name": "f%"},^ {"name": "f"}])},
        {TERSE, ASKS("chat_template_kwargs": {"enable_thinking": "@", "a": [^%,^ 0]})},
        {TERSE, ASKS("reasoning_effort": "@", "tool_choice": {"type": "function", "function": {"name": "@"}})},
        {TERSE, ASKS("logit_bias": [^[1,1],[1,1],[1,1],[1,1],[1,1],[1,1],[1,1],[1,1],[1,1],^ [1,1]])},
        {TERSE, JSON({"prompt": [^1,^ "@", 1]})},
    };
    for (size_t i = 0; i < COUNT(cases); i++) {
        chat_template = cases[i][0];
        fail_with(tokenize_request, OUR_LARGE_ALLOCATIONS, cases[i][1]);
    }
}

static bool forgets_answers;

static quipu_status complete_request(void) {
    quipu_status status;
    quipu_chat *chat = NULL;
    quipu_answer_cache *cache = NULL;
    quipu_reply *replies[2];
    quipu_chat_options options = options_with_template();
    size_t count;
    TRY(quipu_answer_cache_open(TEXT("answers"), NULL, &cache, &error));
    if (forgets_answers) TRY(quipu_answer_cache_clear(cache, &error));
    options.answer_cache = cache;
    SET(options, request, JSON({"seed": 1}));
    TRY(quipu_chat_create(context, &options, &chat, &error));
    TRY(quipu_chat_complete_all(chat, input, strlen(input), replies, 2, &count, &error));
    for (size_t i = 1; i < count; i++) quipu_reply_free(replies[i]);
    TRY(finish(replies[0]));
    check_same(&last_finish, sizeof last_finish);
done:
    quipu_chat_free(chat);
    quipu_answer_cache_free(cache);
    return status;
}

static quipu_status list_answers(void) {
    quipu_status status;
    quipu_answer_cache *cache = NULL;
    quipu_buffer *listing = NULL;
    size_t len;
    TRY(quipu_answer_cache_open(TEXT("answers"), NULL, &cache, &error));
    TRY(quipu_answer_cache_list(cache, 0, 10, &listing, &error));
    CHECK(strstr(quipu_buffer_data(listing, &len), "zzzz") && len > 4200);
done:
    quipu_buffer_free(listing);
    quipu_answer_cache_free(cache);
    return status;
}

void failing_requests(void) {
    static const char *const cases[][2] = {
        {TERSE, ASKS("n": 2, "chat_template_kwargs": {"a": "@"})},
        {TERSE, ASKS("json_schema": {"type": "integer", "title": "@"})},
        {TERSE, ASKS("grammar": "root ::= [a-z] # @")},
        {TERSE, ASKS("tool_choice": "required", "tools": [{"name": "f", "parameters": {"title": "@"}}])},
        {PYTHON, ASKS("tools": [{"name": "f", "parameters": {"properties": {"a": {"x-a": "@", "type": "null"}}}}])},
        {TAGS, ASKS("tool_choice": "required", "parallel_tool_calls": false, "max_tokens": 200,
                    "answer_cache": "bypass",
                    "tools": [{"name": "f", "parameters": {"required": ["a"], "properties": {"a": {"x-a": "@", "type": "null"}}}}])},
    };
    for (size_t i = 0; i < COUNT(cases); i++) {
        chat_template = cases[i][0];
        fail_with(complete_request, OUR_LARGE_ALLOCATIONS, cases[i][1]);
    }
    CHECK(last_finish == QUIPU_FINISH_TOOL_CALLS);

    // This is "z" until the penalty ends it, 4,500 events later. It is generated, and then replayed.
    static const char lasting[] = ASKS("temperature": 0, "max_tokens": 6000, "repeat_last_n": -1,
                                       "logit_bias": {"122": 150, "271": 50}, "frequency_penalty": 0.022);
    forgets_answers = true;
    fail_with(complete_request, OUR_LARGE_ALLOCATIONS, lasting);
    forgets_answers = false;
    fail_with(complete_request, OUR_LARGE_ALLOCATIONS, lasting);
    fail_with(list_answers, OUR_LARGE_ALLOCATIONS, "");
}

static quipu_conversation *conversation;

// A step that fails must leave the history as it was.
#define STEP(call) \
    do { \
        before = message_count(conversation); \
        TRY(call); \
    } while (0)

static quipu_status end_conversation(quipu_status status, size_t before) {
    quipu_error *first = error;
    if (conversation && status != QUIPU_OK) CHECK(message_count(conversation) == before);
    error = first;
    quipu_conversation_free(conversation);
    conversation = NULL;
    return status;
}

static quipu_status take_turns(void) {
    quipu_status status;
    quipu_reply *reply;
    size_t before = 0;
    quipu_chat_options options = options_with_template();
    TRY(quipu_conversation_create(context, &options, &conversation, &error));
    TRY(quipu_conversation_send(conversation, long_text, LONG_LEN, &reply, &error));
    TRY(finish(reply));
    STEP(quipu_conversation_edit(conversation, 0, long_text, LONG_LEN, &reply, &error));
    TRY(finish(reply));
done:
    return end_conversation(status, before);
}

static quipu_status continue_reply(void) {
    quipu_status status;
    quipu_reply *reply;
    size_t before = 0;
    quipu_chat_options options = options_with_template();
    TRY(quipu_conversation_create(context, &options, &conversation, &error));
    TRY(quipu_conversation_send_json(conversation, input, strlen(input), &reply, &error));
    TRY(finish(reply));
    STEP(quipu_conversation_regenerate(conversation, 1, &reply, &error));
    TRY(finish(reply));
done:
    return end_conversation(status, before);
}

static quipu_status set_options(void) {
    quipu_status status;
    quipu_reply *reply;
    size_t before = 0;
    quipu_chat_options options = options_with_template();
    TRY(quipu_conversation_create(context, &options, &conversation, &error));
    SET(options, system, long_text);
    SET(options, request, input);
    STEP(quipu_conversation_set_options(conversation, &options, &error));
    STEP(quipu_conversation_prepare(conversation, &reply, &error));
    TRY(finish(reply));
done:
    return end_conversation(status, before);
}

static quipu_status keep_history(void) {
    quipu_status status;
    quipu_buffer *saved = NULL, *history = NULL;
    size_t before = 0, len;
    quipu_chat_options options = options_with_template();
    DEFAULTS(quipu_message, message);
    SET(message, role, "user");
    SET(message, content, long_text);
    TRY(quipu_conversation_create(context, &options, &conversation, &error));
    STEP(quipu_conversation_set_history(conversation, input, strlen(input), &error));
    STEP(quipu_conversation_add_tool_result(conversation, TEXT("a"), long_text, LONG_LEN, &error));
    STEP(quipu_conversation_add_message(conversation, &message, &error));
    STEP(quipu_conversation_save_memory(conversation, &saved, &error));
    const char *bytes = quipu_buffer_data(saved, &len);
    STEP(quipu_conversation_clear(conversation, &error));
    STEP(quipu_conversation_restore_memory(conversation, bytes, len, NULL, 0, &error));
    STEP(quipu_conversation_get_history(conversation, &history, &error));
    bytes = quipu_buffer_data(history, &len);
    check_same(bytes, len);
done:
    quipu_buffer_free(saved);
    quipu_buffer_free(history);
    return end_conversation(status, before);
}

void failing_conversations(void) {
    chat_template = TERSE;
    fail_with(take_turns, OUR_LARGE_ALLOCATIONS, "");
    fail_with(continue_reply, OUR_LARGE_ALLOCATIONS,
              JSON({"messages": [{"role": "assistant", "content": "a", "reasoning": "@"}],
                    "continue_final_message": true}));
    fail_with(set_options, OUR_LARGE_ALLOCATIONS, JSON({"chat_template_kwargs": {"a": "@"}}));
    fail_with(keep_history, OUR_LARGE_ALLOCATIONS,
              "[^" QUESTION ",^" JSON({"role": "assistant", "tool_calls": [{"id": "a", "name": "f"}]}) "]");
}

static quipu_status render_template(void) {
    quipu_buffer *text;
    quipu_status status = quipu_render_template(NULL, chat_template, strlen(chat_template), input,
                                                strlen(input), &text, &error);
    quipu_buffer_free(text);
    return status;
}

static quipu_grammar_kind grammar_kind;

static quipu_status compile_grammar(void) {
    quipu_constraint *constraint;
    quipu_status status =
        quipu_constraint_create(model, grammar_kind, input, strlen(input), &constraint, &error);
    quipu_constraint_free(constraint);
    return status;
}

void failing_templates_and_grammars(void) {
    // Only the output is large here, so the template's thread has no large allocation but ours.
    chat_template = "{% for a in range(600) %}{% for b in range(60) %}{{ c }}{% endfor %}{% endfor %}";
    fail_with(render_template, LARGE_ALLOCATIONS, JSON({"c": "hello world"}));
    chat_template = "{{ a }}";
    fail_with(render_template, OUR_LARGE_ALLOCATIONS, JSON({"a": "@"}));

    grammar_kind = QUIPU_GRAMMAR_GBNF;
    fail_with(compile_grammar, OUR_LARGE_ALLOCATIONS, "root ::= \"a\"\nb ::= \"@\"");
    fail_with(compile_grammar, OUR_LARGE_ALLOCATIONS, "root ::= \"a\"\n^b% ::= c%\nc% ::= [c]\n^");
    grammar_kind = QUIPU_GRAMMAR_JSON_SCHEMA;
    fail_with(compile_grammar, OUR_LARGE_ALLOCATIONS, JSON({"properties": {"@": false}}));
    fail_with(compile_grammar, OUR_LARGE_ALLOCATIONS, JSON({"type": "null", "enum": ["@", ^%,^ null]}));
}
#endif
