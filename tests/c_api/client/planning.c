// Memory plans and budgets, teams, identities and warm-ups.
#include "client.h"

void memory_plans(void) {
    quipu_model *model = load("model.gguf"), *bare;
    quipu_model_info info;
    OK(quipu_model_get_info(model, &info, sizeof info, &error));
    size_t len;
    char *bytes = read_file("model.gguf", &len);
    write_file("head.gguf", bytes, len - (size_t)info.weight_bytes);
    free(bytes);
    DEFAULTS(quipu_model_options, loading);
    FAILS(quipu_model_load(TEXT("head.gguf"), &loading, &bare, &error), TRUNCATED, "cut short");
    loading.header_only = true;
    OK(quipu_model_load(TEXT("head.gguf"), &loading, &bare, &error));
    FAILS(quipu_model_get_identity(bare, (uint8_t[QUIPU_IDENTITY_LEN]){0}, &error), INVALID_ARGUMENT,
          "only the header");

    DEFAULTS(quipu_context_options, options);
    options.context_len = 1024;
    quipu_memory_plan plan, other;
    OK(quipu_plan_context(bare, &options, NULL, 0, &plan, sizeof plan, &error));
    CHECK(plan.context_len == 1024 && plan.weights == info.weight_bytes);
    CHECK(plan.cache_per_token == 256 && plan.cache == 256 * 1024);
    CHECK(plan.total == plan.weights + plan.tokenizer + plan.cache + plan.scratch);
    IS_NULL(quipu_plan_context(NULL, NULL, NULL, 0, &other, sizeof other, &error), "model");
    IS_NULL(quipu_plan_context(bare, NULL, NULL, 1, &other, sizeof other, &error), "adapters");
    IS_NULL(quipu_plan_context(bare, NULL, NULL, 0, NULL, sizeof other, &error), "plan");

    quipu_adapter *adapter;
    OK(quipu_adapter_load(bare, TEXT("a.gguf"), NULL, &adapter, &error));
    const quipu_adapter *adapters[] = {adapter};
    OK(quipu_plan_context(bare, &options, adapters, 1, &other, sizeof other, &error));
    CHECK(other.weights > plan.weights && other.scratch > plan.scratch);
    quipu_adapter_free(adapter);
    DEFAULTS(quipu_embedder_options, embedding);
    embedding.pooling = QUIPU_POOLING_LAST;
    OK(quipu_plan_embedder(bare, &embedding, NULL, 0, &other, sizeof other, &error));
    CHECK(other.weights == plan.weights && other.cache > 0);

    quipu_context *context;
    FAILS(quipu_context_create(bare, &options, &context, &error), INVALID_ARGUMENT, "header");
    options.memory_budget = plan.total - 1;
    FAILS(quipu_context_create(model, &options, &context, &error), OUT_OF_MEMORY, "budget");
    options.memory_budget = plan.total;
    OK(quipu_context_create(model, &options, &context, &error));
    check_context(context);
    quipu_context_free(context);

    options.context_len = 0;
    OK(quipu_plan_largest_context(bare, &options, NULL, 0, &other, sizeof other, &error));
    CHECK(memcmp(&plan, &other, sizeof plan) == 0);
    options.memory_budget = plan.weights;
    FAILS(quipu_plan_largest_context(bare, &options, NULL, 0, &other, sizeof other, &error),
          OUT_OF_MEMORY, "budget");
    CHECK(quipu_available_memory() > plan.total);
    OK(quipu_plan_largest_context(bare, NULL, NULL, 0, &other, sizeof other, &error));
    CHECK(other.context_len == TRAINED_LEN);
    quipu_model_free(bare);
    quipu_model_free(model);
}

void teams(void) {
    quipu_team *team;
    DEFAULTS(quipu_team_options, options);
    options.priority = 9;
    FAILS(quipu_team_create(&options, &team, &error), INVALID_ARGUMENT, "priority");
    options.priority = QUIPU_THREAD_PRIORITY_LOW;
    options.affinity_count = 1;
    IS_NULL(quipu_team_create(&options, &team, &error), "affinity");
    options.affinity = (uint32_t[]){UINT32_MAX};
    FAILS(quipu_team_create(&options, &team, &error), INVALID_ARGUMENT, "4294967295");
    CHECK(team == NULL && quipu_team_size(team) == 0);
    IS_NULL(quipu_team_set_thread_limit(team, 1, &error), "team");
    quipu_team_free(team);
    options.affinity_count = 0;
    options.threads = 2;
    options.spin_microseconds = 0;
    OK(quipu_team_create(&options, &team, &error));

    DEFAULTS(quipu_context_options, sharing);
    sharing.team = team;
    quipu_context *contexts[2];
    for (size_t i = 0; i < COUNT(contexts); i++) {
        quipu_model *model = load("model.gguf");
        OK(quipu_context_create(model, &sharing, &contexts[i], &error));
        quipu_model_free(model);
    }
    quipu_context_info info;
    OK(quipu_context_get_info(contexts[0], &info, sizeof info, &error));
    CHECK(info.threads == quipu_team_size(team));
    check_context(contexts[0]);
    OK(quipu_team_set_thread_limit(team, 1, &error));
    quipu_team_free(team);
    quipu_context_free(contexts[0]);
    check_context(contexts[1]);
    quipu_context_free(contexts[1]);
}

static quipu_bool up_to(void *limit, float fraction) {
    return fraction <= *(float *)limit;
}

void identity_and_warm_up(void) {
    const char *paths[] = {"model.gguf", "笔记 é/Заметки 📝-00001-of-00003.gguf", "suppressing.gguf"};
    uint8_t identities[COUNT(paths)][QUIPU_IDENTITY_LEN];
    for (size_t i = 0; i < COUNT(paths); i++) {
        quipu_model *model = load(paths[i]);
        OK(quipu_model_get_identity(model, identities[i], &error));
        IS_NULL(quipu_model_get_identity(model, NULL, &error), "identity");
        FAILS(quipu_model_warm_up(model, up_to, &(float){0.5f}, &error), CANCELLED, "warm-up");
        OK(quipu_model_warm_up(model, up_to, &(float){1}, &error));
        OK(quipu_model_warm_up(model, NULL, NULL, &error));
        check_and_free(model);
    }
    CHECK(memcmp(identities[0], identities[1], QUIPU_IDENTITY_LEN) == 0);
    CHECK(memcmp(identities[0], identities[2], QUIPU_IDENTITY_LEN) != 0);
}
