// GPUs: listing them, placing layers, and taking them back.
#include <sys/stat.h>

#include "replies.h"

static quipu_placement_info info_of(const quipu_placement *placement) {
    quipu_placement_info info;
    OK(quipu_placement_get_info(placement, &info, sizeof info, &error));
    CHECK(strlen(info.reason) == info.reason_len);
    return info;
}

void check_placement(const quipu_context *context, uint32_t layers, const char *words) {
    quipu_placement *placement;
    OK(quipu_context_get_placement(context, &placement, &error));
    quipu_placement_info info = info_of(placement);
    CHECK(info.gpu_layers == layers && info.device_count == (layers > 0));
    if (*words ? !strstr(info.reason, words) : info.reason_len > 0) fail(__FILE__, __LINE__, words, info.reason);
    quipu_placement_free(placement);
}

static quipu_function find_nothing(void *instance, const char *name) {
    (void)instance, (void)name;
    return NULL;
}

void without_a_gpu(void) {
    quipu_model *model = load("model.gguf");
    DEFAULTS(quipu_gpu_options, gpu);
    DEFAULTS(quipu_context_options, options);
    options.gpu = &gpu;
    quipu_context *context = create(model, &options), *refused;
    check_placement(context, 0, "");
    quipu_context_free(context);

    gpu.layers = QUIPU_GPU_LAYERS_AUTO;
    gpu.get_instance_proc_addr = (quipu_function)find_nothing;
    context = create(model, &options);
    OK(quipu_context_release_gpu(context, &error));
    check_placement(context, 0, " ");
    OK(quipu_context_set_gpu(context, NULL, &error));
    check_placement(context, 0, "");
    check_context(context);
    quipu_gpu_list *list;
    FAILS(quipu_gpu_list_create(&gpu, &list, &error), UNSUPPORTED, "");
    CHECK(list == NULL && quipu_gpu_list_count(list) == 0);

    quipu_gpu_options bad = gpu;
    options.gpu = &bad;
    bad.device_count = 1;
    IS_NULL(quipu_context_create(model, &options, &refused, &error), "devices");
    bad.devices = (uint32_t[]){0};
    bad.device_uuids = (uint8_t[16]){0};
    bad.device_uuid_count = 1;
    FAILS(quipu_context_set_gpu(context, &bad, &error), INVALID_ARGUMENT, "not both");
    bad = gpu, bad.tiles = 3;
    FAILS(quipu_context_set_gpu(context, &bad, &error), INVALID_ARGUMENT, "QUIPU_GPU_TILES_");
    bad = gpu, bad.submission_ms = -1;
    FAILS(quipu_context_set_gpu(context, &bad, &error), INVALID_ARGUMENT, "submission_ms");
    bad = gpu, bad.submission_ms = 0.5f;
    FAILS(quipu_context_set_gpu(context, &bad, &error), INVALID_ARGUMENT, "1 ms");
    bad = gpu, bad.folder_len = 3;
    FAILS(quipu_context_set_gpu(context, &bad, &error), INVALID_ARGUMENT, "folder");
    quipu_placement *placement;
    IS_NULL(quipu_context_get_placement(NULL, &placement, &error), "context");
    IS_NULL(quipu_context_get_placement(context, NULL, &error), "placement");
    IS_NULL(quipu_context_release_gpu(NULL, &error), "context");
    quipu_placement_free(placement);
    check_context(context);
    quipu_context_free(context);
    quipu_model_free(model);
}

void on_a_gpu(void) {
    quipu_gpu_list *list;
    quipu_gpu_info device, used;
    // Only CI must have a driver.
    if (quipu_gpu_list_create(NULL, &list, NULL) != QUIPU_OK && !getenv("CI")) return;
    size_t count = quipu_gpu_list_count(list);
    FAILS(quipu_gpu_list_get(list, count, &device, sizeof device, &error), INVALID_ARGUMENT, "index");
    OK(quipu_gpu_list_get(list, 0, &device, sizeof device, &error));
    CHECK(device.name_len > 0 && device.lack_len == 0 && (device.tiles & QUIPU_GPU_TILES_FLOATS));
    CHECK(device.available > 0 && device.available <= device.memory);

    quipu_model *model = load("model.gguf");
    DEFAULTS(quipu_gpu_options, gpu);
    gpu.layers = 2;
    gpu.device_uuids = device.uuid;
    gpu.device_uuid_count = 1;
    gpu.folder = "gpu é";
    gpu.folder_len = strlen(gpu.folder);
    gpu.submission_ms = 4;
    DEFAULTS(quipu_context_options, options);
    options.gpu = &gpu;
    quipu_placement *placements[2];
    quipu_gpu_share shares[2];
    OK(quipu_plan_placement(model, &options, &placements[0], &error));
    quipu_context *context = create(model, &options);
    OK(quipu_context_get_placement(context, &placements[1], &error));
    for (size_t i = 0; i < COUNT(placements); i++) {
        OK(quipu_placement_get_share(placements[i], 0, &shares[i], sizeof *shares, &error));
        OK(quipu_placement_get_device(placements[i], 0, &used, sizeof used, &error));
        CHECK(same_text(used.name, used.name_len, device.name) && used.index == 0);
        FAILS(quipu_placement_get_device(placements[i], 1, &used, sizeof used, &error),
              INVALID_ARGUMENT, "index");
        quipu_placement_free(placements[i]);
    }
    CHECK(memcmp(&shares[0], &shares[1], sizeof *shares) == 0 && shares[0].layers == 2);
    CHECK(shares[0].weights > 0 && shares[0].cache == 128 * 4096);
    struct stat file;
    CHECK(stat("gpu é/vulkan-checks", &file) == 0);

    OK(quipu_decode(context, (quipu_token[]){HELLO}, 1, NULL, &error));
    check_placement(context, 2, "");
    OK(quipu_context_release_gpu(context, &error));
    check_placement(context, 0, "released");
    OK(quipu_decode(context, (quipu_token[]){WORLD}, 1, NULL, &error));
    check_logits(context);
    gpu.layers = QUIPU_GPU_LAYERS_ALL;
    OK(quipu_context_set_gpu(context, &gpu, &error));
    check_placement(context, 3, "");
    gpu.memory_budget = 1000;
    FAILS(quipu_context_set_gpu(context, &gpu, &error), OUT_OF_MEMORY, "room for 1000 B");
    check_context(context);
    quipu_context_free(context);

    gpu.memory_budget = 0;
    DEFAULTS(quipu_embedder_options, embedding);
    embedding.pooling = QUIPU_POOLING_LAST;
    embedding.gpu = &gpu;
    quipu_embedder *embedder;
    OK(quipu_plan_embedder_placement(model, &embedding, &placements[0], &error));
    CHECK(info_of(placements[0]).gpu_layers == 3);
    quipu_placement_free(placements[0]);
    OK(quipu_embedder_create(model, &embedding, &embedder, &error));
    for (uint32_t layers = 3, round = 0; round < 2; layers = 0, round++) {
        OK(quipu_embedder_get_placement(embedder, &placements[0], &error));
        CHECK(info_of(placements[0]).gpu_layers == layers);
        quipu_placement_free(placements[0]);
        OK(quipu_embedder_set_gpu(embedder, NULL, &error));
    }
    quipu_embedder_free(embedder);
    quipu_gpu_list_free(list);
    quipu_model_free(model);
}
