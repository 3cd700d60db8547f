// A GPU whose driver fails. The system's driver does the work, behind a loader that spoils one thing.
#include <dlfcn.h>
#include <math.h>

#include "replies.h"

typedef enum { NO_DEVICE, NO_FUNCTION, LOST, HUNG, WRONG_NUMBERS, NOT_NUMBERS, NONE } Spoil;
enum { VK_TIMEOUT = 2, VK_ERROR_DEVICE_LOST = -4, MOST_MAPS = 256 };
typedef quipu_function (*Finder)(void *owner, const char *name);

static _Atomic Spoil spoil = NONE;
// The submissions that go well first.
static _Atomic int spared;
static Finder find_in_instance, find_in_device;
static int (*real_submit)(void *, uint32_t, const void *, uint64_t);
static int (*real_wait)(void *, uint32_t, const void *, uint32_t, uint64_t);
static int (*real_map)(void *, uint64_t, uint64_t, uint64_t, uint32_t, void **);
static void (*real_free)(void *, uint64_t, const void *);
static struct {
    uint64_t memory;
    float *start;
} maps[MOST_MAPS];

static int list_no_device(void *instance, uint32_t *count, void *devices) {
    (void)instance, (void)devices;
    *count = 0;
    return 0;
}

static int submit_work(void *queue, uint32_t count, const void *work, uint64_t fence) {
    return spared-- <= 0 && spoil == LOST ? VK_ERROR_DEVICE_LOST : real_submit(queue, count, work, fence);
}

static int wait_for_work(void *device, uint32_t count, const void *fences, uint32_t all, uint64_t nanoseconds) {
    CHECK(nanoseconds <= 60000000000u);
    Spoil now = spared < 0 ? spoil : NONE;
    if (now == LOST) return VK_ERROR_DEVICE_LOST;
    int result = real_wait(device, count, fences, all, nanoseconds);
    for (size_t i = 0; result == 0 && (now == WRONG_NUMBERS || now == NOT_NUMBERS) && i < MOST_MAPS; i++) {
        if (maps[i].start) *maps[i].start = now == NOT_NUMBERS ? NAN : 1000;
    }
    return now == HUNG ? VK_TIMEOUT : result;
}

static int map_memory(void *device, uint64_t memory, uint64_t offset, uint64_t len, uint32_t flags, void **start) {
    int result = real_map(device, memory, offset, len, flags, start);
    size_t i = 0;
    while (maps[i].start) CHECK(++i < MOST_MAPS);
    if (result == 0) maps[i].memory = memory, maps[i].start = *start;
    return result;
}

static void free_memory(void *device, uint64_t memory, const void *allocator) {
    for (size_t i = 0; i < MOST_MAPS; i++) {
        if (maps[i].memory == memory) maps[i].start = NULL;
    }
    real_free(device, memory, allocator);
}

#define REPLACE(function, real, ours) \
    if (strcmp(name, #function) == 0) { \
        memcpy(&real, &found, sizeof found); \
        return (quipu_function)ours; \
    }

static quipu_function find_for_device(void *device, const char *name) {
    quipu_function found = find_in_device(device, name);
    REPLACE(vkQueueSubmit, real_submit, submit_work)
    REPLACE(vkWaitForFences, real_wait, wait_for_work)
    REPLACE(vkMapMemory, real_map, map_memory)
    REPLACE(vkFreeMemory, real_free, free_memory)
    return spoil == NO_FUNCTION && strcmp(name, "vkCmdDispatch") == 0 ? NULL : found;
}

static quipu_function find_for_instance(void *instance, const char *name) {
    quipu_function found = find_in_instance(instance, name);
    REPLACE(vkGetDeviceProcAddr, find_in_device, find_for_device)
    bool lists = strcmp(name, "vkEnumeratePhysicalDevices") == 0;
    return spoil == NO_DEVICE && lists ? (quipu_function)list_no_device : found;
}

static quipu_context *context_on_gpu(const quipu_model *model) {
    // A device that has hung is never freed.
    memset(maps, 0, sizeof maps);
    DEFAULTS(quipu_gpu_options, gpu);
    gpu.layers = QUIPU_GPU_LAYERS_ALL, gpu.tiles = QUIPU_GPU_TILES_FLOATS;
    gpu.devices = (uint32_t[]){0}, gpu.device_count = spoil != NO_DEVICE;
    gpu.get_instance_proc_addr = (quipu_function)find_for_instance;
    DEFAULTS(quipu_context_options, options);
    options.context_len = 128, options.gpu = &gpu;
    return create(model, &options);
}

static Answer greedy_reply(const quipu_model *model, quipu_context *context) {
    DEFAULTS(quipu_sampler_options, options);
    options.temperature = 0;
    quipu_sampler *sampler;
    OK(quipu_sampler_create(model, &options, &sampler, &error));
    quipu_reply *reply = submit(context, (quipu_token[]){HELLO, WORLD}, 2, request_of(sampler, 4));
    quipu_sampler_free(sampler);
    return drain(reply);
}

// Frees the context, which must reply as the CPU does and end up there.
static void check_falls_back(const quipu_model *model, quipu_context *context, const char *words) {
    quipu_context *on_cpu = context_of(model, 128);
    Answer expected = greedy_reply(model, on_cpu), found = greedy_reply(model, context);
    CHECK(same_tokens(&found, &expected));
    check_context(context);
    check_placement(context, 0, words);
    quipu_context_free(on_cpu);
    quipu_context_free(context);
}

void failing_drivers(void) {
    void *loader = dlopen("libvulkan.so.1", RTLD_NOW);
    quipu_gpu_list *list;
    bool has_device = quipu_gpu_list_create(NULL, &list, NULL) == QUIPU_OK && quipu_gpu_list_count(list) > 0;
    quipu_gpu_list_free(list);
    // Only CI must have a driver.
    if (!(loader && has_device) && !getenv("CI")) return;
    CHECK(loader && has_device);
    *(void **)&find_in_instance = dlsym(loader, "vkGetInstanceProcAddr");
    quipu_model *model = load("model.gguf");

    const char *const from_the_start[] = {"there is no", "vkCmdDispatch", "lost", "did not end", "self-test", "not finite"};
    for (Spoil each = NO_DEVICE; each < NONE; each++) {
        spoil = each;
        spared = 0;
        check_falls_back(model, context_on_gpu(model), from_the_start[each]);
    }
    // A reply of four tokens makes a submission for each.
    for (int good = 0; good < 4; good++) {
        const Spoil later[] = {LOST, HUNG, NOT_NUMBERS};
        const char *const words[] = {"lost", "did not end", "not finite"};
        for (size_t i = 0; i < COUNT(later); i++) {
            spoil = NONE;
            quipu_context *context = context_on_gpu(model);
            check_placement(context, 3, "");
            spoil = later[i];
            spared = good;
            check_falls_back(model, context, words[i]);
        }
    }
    quipu_model_free(model);
}
