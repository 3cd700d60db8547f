// Penalties, log-probabilities and constraints, on logits whose outcome can be worked out by hand.
#include <math.h>

#include "client.h"

static quipu_token pick(quipu_sampler *sampler, const float *logits) {
    quipu_token token;
    OK(quipu_sample_logits(sampler, logits, VOCAB_SIZE, &token, &error));
    return token;
}

// Checks the first tokens after `history`, where the logits of 'a', 'b' and 'c' are 4, 3 and 2.
static void check_reply(const quipu_model *model, const quipu_sampler_options *options,
                        const char *history, const char *expected) {
    float logits[VOCAB_SIZE];
    for (int token = 0; token < VOCAB_SIZE; token++) logits[token] = -50;
    logits['a'] = 4, logits['b'] = 3, logits['c'] = 2;
    quipu_sampler *sampler;
    OK(quipu_sampler_create(model, options, &sampler, &error));
    quipu_token tokens[16];
    size_t count = strlen(history);
    for (size_t i = 0; i < count; i++) tokens[i] = (quipu_token)history[i];
    OK(quipu_sampler_set_history(sampler, tokens, count, &error));
    for (; *expected; expected++) CHECK(pick(sampler, logits) == (quipu_token)*expected);
    quipu_sampler_free(sampler);
}

void penalties(void) {
    quipu_model *model = load("model.gguf");
    DEFAULTS(quipu_sampler_options, greedy);
    greedy.temperature = 0;
    check_reply(model, &greedy, "a", "aaa");

    quipu_sampler_options options = greedy;
    options.repeat_penalty = 3;
    options.repeat_last_n = QUIPU_ALL_HISTORY;
    check_reply(model, &options, "a", "bca");
    options.repeat_last_n = 1;
    check_reply(model, &options, "a", "bab");

    options = greedy;
    options.frequency_penalty = 0.75f;
    check_reply(model, &options, "", "aabab");
    options = greedy;
    options.presence_penalty = 1.5f;
    check_reply(model, &options, "", "abaaa");

    options = greedy;
    options.dry_multiplier = 0.6f;
    options.dry_base = 2;
    options.dry_allowed_length = 1;
    check_reply(model, &options, "xyaxy", "b");
    check_reply(model, &options, ":ya:y", "a");
    const char *breakers[] = {"x"};
    size_t breaker_lens[] = {1};
    options.dry_breakers = breakers, options.dry_breaker_lens = breaker_lens;
    check_reply(model, &options, ":ya:y", "b");
    options.dry_breaker_count = 1;
    check_reply(model, &options, "xyaxy", "a");
    options.dry_last_n = 4;
    check_reply(model, &options, ":ya:y", "a");

    // The probabilities are 0.67, 0.24 and 0.09, and the expected logit is 3.58.
    options = greedy;
    options.xtc_probability = 1;
    check_reply(model, &options, "", "b");
    options.xtc_threshold = 0.05f;
    check_reply(model, &options, "", "c");
    options = greedy;
    options.temperature = 100;
    options.typical_p = 0.5f;
    check_reply(model, &options, "", "aaaaaaaa");
    options.temperature = options.typical_p = 1;
    options.mirostat = 2;
    options.mirostat_tau = 0.5f;
    options.mirostat_eta = 0;
    check_reply(model, &options, "", "aaaaaaaaaaaaaaaaaaaaaaaa");

    options = greedy;
    options.logit_bias_tokens = (quipu_token[]){'a', 'c'};
    options.logit_bias_values = (float[]){-INFINITY, 1.5f};
    options.logit_bias_count = 2;
    check_reply(model, &options, "", "c");
    quipu_sampler *sampler;
    options.logit_bias_tokens = (quipu_token[]){'a', VOCAB_SIZE};
    FAILS(quipu_sampler_create(model, &options, &sampler, &error), INVALID_ARGUMENT, "logit_bias");
    REFUSES_OPTION(sampler, logit_bias_count, 1, "logit_bias_tokens is NULL");
    REFUSES_OPTION(sampler, dry_breaker_count, 1, "dry_breakers is NULL");
    REFUSES_OPTION(sampler, mirostat, 3, "mirostat is 3");
    REFUSES_OPTION(sampler, repeat_penalty, 0, "repeat_penalty is 0");

    OK(quipu_sampler_create(model, NULL, &sampler, &error));
    quipu_token outside = VOCAB_SIZE;
    FAILS(quipu_sampler_accept(sampler, outside, &error), INVALID_ARGUMENT, "outside");
    FAILS(quipu_sampler_set_history(sampler, &outside, 1, &error), INVALID_ARGUMENT, "outside");
    IS_NULL(quipu_sampler_set_history(sampler, NULL, 1, &error), "tokens");
    IS_NULL(quipu_sampler_accept(NULL, 0, &error), "sampler");
    quipu_sampler_free(sampler);
    quipu_model_free(model);
}

// This file recommends a temperature of 0 and a repeat penalty of 3 over all the history.
void recommended_sampling(void) {
    quipu_model *model = load("recommending.gguf");
    quipu_sampler_options options;
    OK(quipu_sampler_options_init_for_model(model, &options, sizeof options, &error));
    CHECK(options.struct_size == sizeof options && options.top_k == 40);
    CHECK(options.temperature == 0 && options.repeat_last_n == QUIPU_ALL_HISTORY);
    check_reply(model, &options, "a", "bcaaaaaaaa");
    check_reply(model, NULL, "a", "bcaaaaaaaa");
    IS_NULL(quipu_sampler_options_init_for_model(NULL, &options, sizeof options, &error), "model");
    IS_NULL(quipu_sampler_options_init_for_model(model, NULL, sizeof options, &error), "options");
    quipu_model_free(model);
}

void log_probabilities(void) {
    const float LN_2 = 0.6931472f, logits[] = {5, -INFINITY, 5 + LN_2, 5};
    float value, values[129];
    quipu_token tokens[129];
    OK(quipu_log_probabilities(logits, 4, 3, &value, tokens, values, 4, &error));
    CHECK(fabsf(value + 2 * LN_2) < 1e-5f && fabsf(values[0] + LN_2) < 1e-5f && values[2] == value);
    CHECK(tokens[0] == 2 && tokens[1] == 0 && tokens[2] == 3);
    CHECK(tokens[3] == QUIPU_TOKEN_NONE && values[3] == -INFINITY);
    OK(quipu_log_probabilities(logits, 4, 2, &value, NULL, NULL, 0, &error));
    CHECK(value == values[0]);
    FAILS(quipu_log_probabilities(logits, 4, 0, &value, tokens, values, 129, &error),
          INVALID_ARGUMENT, "top_count is 129");
    IS_NULL(quipu_log_probabilities(logits, 4, 0, &value, tokens, NULL, 1, &error), "top_values");
}

static quipu_sampler_info info_of(const quipu_sampler *sampler) {
    quipu_sampler_info info;
    OK(quipu_sampler_get_info(sampler, &info, sizeof info, &error));
    return info;
}

// Frees the constraint, then checks the reply to flat logits, which is the first in byte order.
static void check_first_reply(quipu_sampler *sampler, quipu_constraint *constraint,
                              const char *written, const char *expected) {
    static const float flat[VOCAB_SIZE];
    OK(quipu_sampler_constrain(sampler, constraint, &error));
    quipu_constraint_free(constraint);
    for (int round = 0; round < 2; round++) {
        FAILS(quipu_sampler_accept(sampler, EOS, &error), INVALID_ARGUMENT, "does not allow");
        for (const char *next = written; *next; next++) {
            OK(quipu_sampler_accept(sampler, (quipu_token)*next, &error));
        }
        for (const char *next = expected; *next; next++) {
            CHECK(!info_of(sampler).is_complete && !info_of(sampler).must_end);
            CHECK(pick(sampler, flat) == (quipu_token)*next);
        }
        CHECK(info_of(sampler).is_complete && info_of(sampler).must_end);
        CHECK(pick(sampler, flat) == BOS); // It is <|endoftext|>, the first of two end tokens.
        OK(quipu_sampler_reset(sampler, &error));
    }
    OK(quipu_sampler_constrain(sampler, NULL, &error));
    CHECK(pick(sampler, flat) == 0 && info_of(sampler).is_complete);
}

// Frees the constraint, whose replies to flat logits must be these three and no other.
static void check_each_choice_comes(const quipu_model *model, quipu_constraint *constraint) {
    static const float flat[VOCAB_SIZE];
    const char *const choices[] = {"\"x\"", "7", "null"};
    unsigned seen = 0;
    DEFAULTS(quipu_sampler_options, options);
    for (options.seed = 0; options.seed < 200; options.seed++) {
        quipu_sampler *sampler;
        OK(quipu_sampler_create(model, &options, &sampler, &error));
        OK(quipu_sampler_constrain(sampler, constraint, &error));
        char reply[16] = "";
        while (!info_of(sampler).must_end) {
            const uint8_t *bytes;
            size_t len, chosen = strlen(reply);
            OK(quipu_token_get_bytes(model, pick(sampler, flat), &bytes, &len, &error));
            CHECK(chosen + len < sizeof reply);
            memcpy(reply + chosen, bytes, len);
        }
        size_t index = 0;
        while (strcmp(reply, choices[index]) != 0) CHECK(++index < COUNT(choices));
        seen |= 1u << index;
        quipu_sampler_free(sampler);
    }
    CHECK(seen == 7);
    quipu_constraint_free(constraint);
}

void constraints(void) {
    quipu_model *model = load("model.gguf");
    DEFAULTS(quipu_sampler_options, options);
    options.temperature = 0;
    options.seed = 7;
    quipu_sampler *sampler;
    OK(quipu_sampler_create(model, &options, &sampler, &error));
    CHECK(info_of(sampler).seed == 7);

    quipu_constraint *made;
#define CREATE(kind, text) quipu_constraint_create(model, QUIPU_GRAMMAR_##kind, TEXT(text), &made, &error)
    OK(CREATE(JSON, ""));
    check_first_reply(sampler, made, "t", "rue");
    OK(CREATE(JSON_OBJECT, ""));
    check_first_reply(sampler, made, "{ }", "");
    OK(CREATE(JSON_SCHEMA, "{\"type\": \"string\", \"format\": \"date\"}"));
    check_first_reply(sampler, made, "", "\"0001-01-01\"");
    OK(CREATE(REGEX, "[x-z]{2}\\d"));
    check_first_reply(sampler, made, "z", "x0");
    OK(CREATE(GBNF, "root ::= \"(\" root \")\" | \"!\""));
    check_first_reply(sampler, made, "((", "!))");

    static char letters[1 + 10000 + 1] = "\"";
    memset(letters + 1, 'a', 10000);
    OK(CREATE(JSON_SCHEMA, "{\"type\": \"string\", \"maxLength\": 10000}"));
    check_first_reply(sampler, made, letters, "\"");
    OK(CREATE(JSON_SCHEMA, "{\"$ref\": \"#/$defs/a\", \"$defs\": {\"a\": {\"$ref\": \"#/$defs/b\"}, \"b\": {\"const\": 12}}}"));
    check_first_reply(sampler, made, "", "12");
    OK(CREATE(JSON_SCHEMA, "{\"enum\": [\"x\", 7, null]}"));
    check_each_choice_comes(model, made);

    FAILS(CREATE(JSON_SCHEMA, "{\"uniqueItems\": true}"), UNSUPPORTED, "uniqueItems");
    CHECK(made == NULL);
    FAILS(CREATE(JSON_SCHEMA, "{\"enum\": []}"), INVALID_ARGUMENT, "nsatisfiable");
    FAILS(CREATE(GBNF, "\nroot ::= x"), INVALID_ARGUMENT, "line 2, column 10");
    FAILS(CREATE(REGEX, "\xff"), INVALID_ARGUMENT, "not UTF-8");
    FAILS(CREATE(JSON, "{}"), INVALID_ARGUMENT, "takes no text");
    FAILS(quipu_constraint_create(model, 0, NULL, 0, &made, &error), INVALID_ARGUMENT, "kind 0");
    IS_NULL(quipu_constraint_create(NULL, QUIPU_GRAMMAR_JSON, NULL, 0, &made, &error), "model");
    IS_NULL(quipu_constraint_create_choices(model, NULL, NULL, 1, &made, &error), "choices");

    const char *choices[] = {"yes", "no, and more"};
    OK(quipu_constraint_create_choices(model, choices, (size_t[]){3, 2}, 2, &made, &error));
    quipu_model_free(model);
    check_first_reply(sampler, made, "", "no");
    quipu_sampler_free(sampler);
}
