/* Stands in for the driver beneath the real cuda-bindings, for what the signal server calls.
 *
 * "Device" memory is the process's own. As on a card, work on a stream happens later (here at the
 * synchronisation), a capture records work instead of doing it, and only pinned memory is copied.
 * STANDIN_CUDA_LOG names a file that gets a line for each allocation and each launch.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { INVALID = 1, NO_DEVICE = 100, NO_CONTEXT = 201, LAUNCH_FAILED = 719, NOT_IN_A_CAPTURE = 900, INVALIDATED = 901 };
struct step { void (*function)(void *); void *to; const void *from; size_t size; };
struct work { struct step steps[16]; int count; };
static struct work queued, captured;
static int capturing, spoilt, current, pinned_count;
static struct { const char *start; size_t size; } pinned[8];

static void note(const char *what) {
    const char *path = getenv("STANDIN_CUDA_LOG");
    FILE *log = path ? fopen(path, "a") : NULL;
    if (log) { fprintf(log, "%s\n", what); fclose(log); }
}

static int add(struct step step) {
    struct work *work = capturing ? &captured : &queued;
    work->steps[work->count++] = step;
    return 0;
}

static int copy(void *to, const void *from, size_t size, const char *host) {
    for (int i = 0; i < pinned_count; i++)
        if (host >= pinned[i].start && host + size <= pinned[i].start + pinned[i].size)
            return add((struct step){NULL, to, from, size});
    return INVALID;
}

static int allocate(void **address, size_t size) {
    if (!current) return NO_CONTEXT;
    note("allocate");
    if (posix_memalign(address, 256, size)) return INVALID;
    memset(*address, 0xa5, size);
    return 0;
}

int cuInit(unsigned flags) {
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    return visible && !strncmp(visible, "GPU-", 4) && !getenv("STANDIN_NO_CARD") ? 0 : NO_DEVICE;
}
int cuDriverGetVersion(int *version) { *version = 13000; return 0; }
int cuDeviceGet(int *device, int ordinal) { *device = 0; return ordinal ? INVALID : 0; }
int cuDevicePrimaryCtxSetFlags(int device, unsigned flags) { return flags == 1 ? 0 : INVALID; }
int cuDevicePrimaryCtxRetain(void **context, int device) { *context = &current; return 0; }
int cuCtxSetCurrent(void *context) { current = context == &current; return current ? 0 : INVALID; }
int cuMemAlloc(void **address, size_t size) { return allocate(address, size); }
int cuMemHostAlloc(void **address, size_t size, unsigned flags) {
    int status = allocate(address, size);
    pinned[pinned_count].start = *address;
    pinned[pinned_count++].size = size;
    return status;
}
int cuStreamCreate(void **stream, unsigned flags) { *stream = &queued; return 0; }
int cuMemcpyHtoDAsync(void *to, void *from, size_t size, void *stream) { return stream == &queued ? copy(to, from, size, from) : INVALID; }
int cuMemcpyDtoHAsync(void *to, void *from, size_t size, void *stream) { return stream == &queued ? copy(to, from, size, to) : INVALID; }
int cuLaunchHostFunc(void *stream, void (*function)(void *), void *data) { return stream == &queued ? add((struct step){function, data}) : INVALID; }
int cuStreamSynchronize(void *stream) {
    if (capturing) { spoilt = 1; return NOT_IN_A_CAPTURE; }
    for (struct step *step = queued.steps; step < queued.steps + queued.count; step++)
        if (step->function) step->function(step->to); else memcpy(step->to, step->from, step->size);
    queued.count = 0;
    const char *fault = getenv("STANDIN_FAULT_FILE");
    return fault && !access(fault, F_OK) ? LAUNCH_FAILED : 0;
}
int cuStreamBeginCapture(void *stream, int mode) { capturing = 1; return 0; }
int cuStreamEndCapture(void *stream, void **graph) { capturing = 0; *graph = &captured; return spoilt ? INVALIDATED : 0; }
int cuGraphInstantiateWithFlags(void **executable, void *graph, unsigned long long flags) { *executable = graph; return graph == &captured ? 0 : INVALID; }
int cuGraphLaunch(struct work *graph, void *stream) {
    note("launch");
    for (int i = 0; i < graph->count; i++) add(graph->steps[i]);
    return 0;
}

int cuGetProcAddress_v2(const char *name, void **function, int version, unsigned long long flags, int *found) {
    *function = dlsym(dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD), name);
    if (found) *found = !*function;
    return 0;
}
