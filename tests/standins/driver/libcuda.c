/* Stands in for NVIDIA's libcuda.so.1. It runs the probe's one kernel on the CPU.
 * Each line of $STANDIN_ROOT/etc/standin-gpus is a card: ADDRESS UUID FAULT.
 * It refuses what cuda.h says that the driver refuses, with the same codes. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    INVALID_VALUE = 1, NOT_INITIALIZED = 3, NO_DEVICE = 100, INVALID_DEVICE = 101,
    INVALID_CONTEXT = 201, INVALID_PTX = 218, NOT_FOUND = 500, ILLEGAL_ADDRESS = 700,
    LAUNCH_FAILED = 719, SYSTEM_NOT_READY = 802
};
#define REQUIRE(condition, code) if (!(condition)) return code
#define NEED_DEVICE(device) \
    REQUIRE(count, NOT_INITIALIZED); REQUIRE(device >= 0 && device < count, INVALID_DEVICE)
#define NEED_CONTEXT REQUIRE(count, NOT_INITIALIZED); REQUIRE(current, INVALID_CONTEXT)

static struct card {
    unsigned char uuid[16];
    char fault[32];
    int retained, error;
    uint64_t memory; /* The latest allocation. */
    size_t size;
} cards[16], *current;
static int count;
static uint32_t multiplier;

static int has(const char *fault) { return strcmp(current->fault, fault) == 0; }

static int is_allocated(uint64_t start, size_t size) {
    return start >= current->memory && start + size <= current->memory + current->size;
}

int cuInit(unsigned flags) {
    char address[32], uuid[64], fault[32], path[4096];
    REQUIRE(!flags, INVALID_VALUE);
    if (count) return 0;
    /* While this file is there, the fabric isn't ready. The first attempt uses it up. */
    snprintf(path, sizeof path, "%s/etc/standin-fabric-training", getenv("STANDIN_ROOT") ?: "");
    REQUIRE(remove(path), SYSTEM_NOT_READY);
    snprintf(path, sizeof path, "%s/etc/standin-gpus", getenv("STANDIN_ROOT") ?: "");
    FILE *rig = fopen(path, "r");
    while (rig && fscanf(rig, "%31s %63s %31s", address, uuid, fault) == 3) {
        if (!strcmp(fault, "unseen") || !strcmp(fault, "hidden-from-cuda")) continue;
        const char *digit = uuid + strlen("GPU-");
        for (int byte = 0; byte < 16; byte++, digit += 2) {
            if (*digit == '-') digit++;
            sscanf(digit, "%2hhx", &cards[count].uuid[byte]);
        }
        strcpy(cards[count++].fault, fault);
    }
    return count ? 0 : NO_DEVICE;
}

int cuGetErrorName(int code, const char **name) {
#define NAME(error) if (code == error) return *name = "CUDA_ERROR_" #error, 0
    NAME(INVALID_VALUE); NAME(NOT_INITIALIZED); NAME(NO_DEVICE); NAME(INVALID_DEVICE);
    NAME(INVALID_CONTEXT); NAME(INVALID_PTX); NAME(NOT_FOUND); NAME(ILLEGAL_ADDRESS);
    NAME(LAUNCH_FAILED); NAME(SYSTEM_NOT_READY);
    return *name = NULL, INVALID_VALUE;
}

int cuDeviceGetCount(int *out) { REQUIRE(count, NOT_INITIALIZED); *out = count; return 0; }
int cuDeviceGet(int *device, int ordinal) { NEED_DEVICE(ordinal); *device = ordinal; return 0; }

int cuDeviceGetUuid(char *uuid, int device) {
    NEED_DEVICE(device);
    memcpy(uuid, cards[device].uuid, 16);
    return 0;
}

int cuDevicePrimaryCtxRetain(void **context, int device) {
    NEED_DEVICE(device);
    cards[device].retained++;
    *context = &cards[device];
    return 0;
}

int cuDevicePrimaryCtxRelease_v2(int device) {
    NEED_DEVICE(device);
    REQUIRE(cards[device].retained, INVALID_CONTEXT);
    if (!--cards[device].retained && current == &cards[device]) current = NULL;
    return 0;
}

int cuCtxSetCurrent(struct card *context) {
    REQUIRE(count, NOT_INITIALIZED);
    REQUIRE(!context || (context >= cards && context < cards + count), INVALID_CONTEXT);
    current = context;
    return 0;
}

int cuCtxSynchronize(void) { NEED_CONTEXT; return has("crash") ? LAUNCH_FAILED : current->error; }

int cuMemAlloc_v2(uint64_t *memory, size_t size) {
    NEED_CONTEXT;
    REQUIRE(size, INVALID_VALUE);
    *memory = current->memory = (uint64_t)malloc(current->size = size);
    return 0;
}

int cuMemcpyHtoD_v2(uint64_t to, void *from, size_t size) {
    NEED_CONTEXT;
    REQUIRE(is_allocated(to, size), INVALID_VALUE);
    memcpy((void *)to, from, size);
    return 0;
}

int cuMemcpyDtoH_v2(void *to, uint64_t from, size_t size) {
    NEED_CONTEXT;
    REQUIRE(is_allocated(from, size), INVALID_VALUE);
    memcpy(to, (void *)from, size);
    return 0;
}

int cuModuleLoadData(void **module, const char *ptx) {
    NEED_CONTEXT;
    const char *step = strstr(ptx, "mad.lo.u32 %value");
    REQUIRE(step && sscanf(step, "mad.lo.u32 %%value, %%value, %u", &multiplier) == 1, INVALID_PTX);
    *module = strdup(ptx);
    return 0;
}

int cuModuleGetFunction(void **kernel, void *module, const char *name) {
    char entry[256];
    NEED_CONTEXT;
    snprintf(entry, sizeof entry, ".entry %s(", name);
    return (*kernel = strstr(module, entry)) ? 0 : NOT_FOUND;
}

int cuLaunchKernel(void *kernel, unsigned blocks, unsigned by, unsigned bz, unsigned threads,
                   unsigned ty, unsigned tz, unsigned shared, void *stream, void **parameters,
                   void **extra) {
    NEED_CONTEXT;
    REQUIRE(blocks && by && bz && threads && ty && tz && threads * ty * tz <= 1024, INVALID_VALUE);
    REQUIRE(parameters && !extra, INVALID_VALUE);
    uint32_t *values = *(uint32_t **)parameters[0];
    if (has("busy")) abort(); /* A card that is in use must be left alone. */
    /* A kernel's fault shows only at the next synchronisation. */
    if (!is_allocated((uint64_t)values, sizeof *values * blocks * threads))
        return current->error = ILLEGAL_ADDRESS, 0;
    for (uint32_t i = 0; i < blocks * threads; i++) values[i] = values[i] * multiplier + i;
    if (has("flipped-bit")) values[12345] ^= 1u << 17;
    return 0;
}
