// Deeply nested input, on a thread with the stack that Apple's systems give by default.
#include "chats.h"

enum { SMALL_STACK = 512 << 10 };

typedef struct {
    const char *before, *open, *middle, *close, *after;
} Shape;

static char *nested(Shape shape, size_t depth) {
    size_t len = strlen(shape.before) + strlen(shape.middle) + strlen(shape.after) +
                 depth * (strlen(shape.open) + strlen(shape.close));
    char *text = malloc(len + 1), *end = stpcpy(text, shape.before);
    for (size_t i = 0; i < depth; i++) end = stpcpy(end, shape.open);
    end = stpcpy(end, shape.middle);
    for (size_t i = 0; i < depth; i++) end = stpcpy(end, shape.close);
    strcpy(end, shape.after);
    return text;
}

static quipu_model *model;
static quipu_context *context;
static quipu_chat *chat;
static quipu_grammar_kind kind;

static quipu_status render(const char *source) {
    quipu_buffer *text;
    quipu_status status =
        quipu_render_template(model, source, strlen(source), TEXT("{}"), &text, NULL);
    quipu_buffer_free(text);
    return status;
}

static quipu_status render_variables(const char *variables) {
    quipu_buffer *text;
    quipu_status status = quipu_render_template(model, TEXT("{{ a | tojson }}"), variables,
                                                strlen(variables), &text, NULL);
    quipu_buffer_free(text);
    return status;
}

static quipu_status sample_with(const char *grammar) {
    static const float logits[VOCAB_SIZE];
    quipu_constraint *constraint;
    quipu_status status =
        quipu_constraint_create(model, kind, grammar, strlen(grammar), &constraint, NULL);
    quipu_sampler *sampler = sampler_of(model);
    if (status == QUIPU_OK) status = quipu_sampler_constrain(sampler, constraint, NULL);
    for (quipu_token token = 0, count = 0; status == QUIPU_OK && count < 20; count++) {
        status = quipu_sample_logits(sampler, logits, VOCAB_SIZE, &token, NULL);
        if (quipu_token_ends_generation(model, token)) break;
    }
    quipu_constraint_free(constraint);
    quipu_sampler_free(sampler);
    return status;
}

static quipu_status complete(const char *request) {
    quipu_reply *reply;
    quipu_status status = quipu_chat_complete(chat, request, strlen(request), &reply, NULL);
    if (status == QUIPU_OK) drain(reply);
    return status;
}

// Depths on both sides of every limit. The shallowest must work, and the deepest be refused.
static void deepen(quipu_status (*use)(const char *), Shape shape) {
    enum { DEEPEST = 100000 };
    static const size_t depths[] = {1, 15, 30, 45, 60, 95, 120, 240, 1000, 2000, 8000, DEEPEST};
    for (size_t i = 0; i < COUNT(depths); i++) {
        char *text = nested(shape, depths[i]);
        quipu_status status = use(text);
        bool is_right = i == 0 ? status == QUIPU_OK : depths[i] < DEEPEST || status != QUIPU_OK;
        if (!is_right || status == QUIPU_ERROR_INTERNAL) {
            fprintf(stderr, "status %d at depth %zu\n", status, depths[i]);
            fail(__FILE__, __LINE__, shape.before, shape.open);
        }
        free(text);
    }
}

#define ASKING "{\"messages\": [{\"role\": \"user\", \"content\": \"a\"}], \"max_tokens\": 4, "
#define CALLING ASKING "\"tool_choice\": \"required\", \"tools\": [{\"name\": \"f\", \"parameters\": "
#define ARRAY_OF "{\"type\": \"array\", \"minItems\": 1, \"items\": "

static void *try_every_shape(void *unused) {
    deepen(render, (Shape){"{{ ", "(", "1", ")", " }}"});
    deepen(render, (Shape){"{{ ", "[", "1", "]", " }}"});
    deepen(render, (Shape){"{{ ", "not ", "1", "", " }}"});
    deepen(render, (Shape){"{{ ", "", "1", " + 1", " }}"});
    deepen(render, (Shape){"{{ ", "", "'a'", " | trim", " }}"});
    deepen(render, (Shape){"", "{% if 1 %}", "a", "{% endif %}", ""});
    deepen(render, (Shape){"{% set a = 1 %}", "{% set a = [a] %}", "", "", "{{ a }}"});
    deepen(render_variables, (Shape){"{\"a\": ", "[", "1", "]", "}"});

    kind = QUIPU_GRAMMAR_JSON_SCHEMA;
    deepen(sample_with, (Shape){"", ARRAY_OF, "{}", "}", ""});
    deepen(sample_with, (Shape){"", "{\"allOf\": [", "{}", "]}", ""});
    deepen(sample_with, (Shape){"{\"const\": ", "[", "1", "]", "}"});
    deepen(sample_with, (Shape){"{\"type\": \"string\", \"pattern\": \"", "(", "a", ")+", "\"}"});
    kind = QUIPU_GRAMMAR_REGEX;
    deepen(sample_with, (Shape){"", "(a|", "b", ")*c", ""});
    deepen(sample_with, (Shape){"", "a?", "b", "", ""});
    kind = QUIPU_GRAMMAR_GBNF;
    deepen(sample_with, (Shape){"root ::= ", "(\"a\" ", "\"b\"", ")*", ""});

    deepen(complete, (Shape){ASKING "\"chat_template_kwargs\": {\"a\": ", "[", "1", "]", "}}"});
    Shape arrays = {CALLING "{\"properties\": {\"a\": ", ARRAY_OF, "{}", "}", "}}}]}"};
    deepen(complete, arrays);

    // This template's calls are Python's, whose grammar we build ourselves.
    quipu_chat_free(chat);
    DEFAULTS(quipu_chat_options, options);
    SET(options, chat_template, "{# <|tool_call_start|> #}{{ tools[0].function.name }}");
    OK(quipu_chat_create(context, &options, &chat, &error));
    deepen(complete, arrays);
    deepen(complete, (Shape){CALLING "{\"allOf\": [", "{\"properties\": {\"a\": true}}, ",
                             "{\"properties\": {\"a\": {}}}", ", {\"properties\": {\"a\": true}}", "]}}]}"});
    return unused;
}

void small_stack(void) {
    model = load("model.gguf");
    context = context_of(model, 0);
    OK(quipu_chat_create(context, NULL, &chat, &error));
    pthread_attr_t attributes;
    pthread_t thread;
    CHECK(pthread_attr_init(&attributes) == 0);
    CHECK(pthread_attr_setstacksize(&attributes, SMALL_STACK) == 0);
    CHECK(pthread_create(&thread, &attributes, try_every_shape, NULL) == 0);
    CHECK(pthread_join(thread, NULL) == 0 && pthread_attr_destroy(&attributes) == 0);
    quipu_chat_free(chat);
    quipu_context_free(context);
    quipu_model_free(model);
}
