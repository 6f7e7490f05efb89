/* Stands in for libcuda.so.1 on a machine with no GPU. Like the real one, it loads the tool that
 * the environment names when it starts. */

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <stdint.h>
#include <time.h>

static int initialised;

int cuInit(unsigned flags) {
    const char *path = getenv("CUDA_INJECTION64_PATH");
    void *tool = path ? dlopen(path, RTLD_NOW) : NULL;
    if (tool) ((int (*)(void))dlsym(tool, "InitializeInjection"))();
    initialised = 1;
    return 0;
}

int cuDriverGetVersion(int *version) { return *version = getenv("OLD_DRIVER") ? 11080 : 13000, 0; }
int cuDeviceGetCount(int *count) { return *count = 1, initialised ? 0 : 3; }
int cuDeviceGetName(char *name, int size, int device) { return strcpy(name, "Recorded GPU"), 0; }
int cuDeviceGetUuid_v2(char *uuid, int device) { return memset(uuid, 0xab, 16), 0; }

/* The device's primary context is active, but current on no thread. */
static _Thread_local void *current;

static int log_call(const char *call) {
    if (getenv("LOG_CONTEXT_CALLS")) printf("%s %d\n", call, current == &initialised), fflush(stdout);
    return 0;
}

int cuCtxGetCurrent(void **context) { return *context = current, 0; }
int cuCtxPushCurrent_v2(void *context) { return current = context, 0; }
int cuCtxPopCurrent_v2(void **context) { return *context = current, current = NULL, 0; }
int cuDevicePrimaryCtxGetState(int device, unsigned *flags, int *active) { return *active = 1, 0; }
int cuDevicePrimaryCtxRetain(void **context, int device) { return *context = &initialised, 0; }
int cuDevicePrimaryCtxRelease_v2(int device) { return 0; }
int cuCtxSynchronize(void) { return log_call("wait"); }
int cuProfilerStart(void) { return log_call("start"); }
int cuProfilerStop(void) { return log_call("stop"); }

/* Streams are the numbers 0 to 7. Each is a time until which it is busy, and is used by one thread. */
static struct { uint64_t busy_until; int is_capturing; } streams[8];
static int context_id = 1, events;

static uint64_t now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC_RAW, &time);
    return time.tv_sec * 1000000000ull + time.tv_nsec;
}

/* Gives a stream work, and returns when that will end. */
uint64_t occupy(size_t stream, uint64_t ns) {
    uint64_t *until = &streams[stream].busy_until;
    return *until = (*until > now() ? *until : now()) + ns;
}

void set_capturing(size_t stream, int is_capturing) { streams[stream].is_capturing = is_capturing; }
void reset_device(void) { context_id++; }
int count_events(void) { return events; }

/* A profiler may set it, to hear of a call's start and end. */
void (*around_call)(int is_exit);
#define CALL(status) ({ if (around_call) around_call(0); int it = (status); if (around_call) around_call(1); it; })

int cuStreamIsCapturing(size_t stream, int *status) { return CALL((*status = streams[stream].is_capturing, 0)); }
int cuStreamGetCtx(size_t stream, void **context) { return *context = &initialised, getenv("NO_CONTEXT") ? 201 : 0; }
int cuStreamGetId(size_t stream, uint64_t *id) { return *id = 10 + stream, 0; }
int cuStreamCreate(size_t *stream, unsigned flags) { return *stream = 7, 0; }
int cuCtxGetId(void *context, uint64_t *id) { return *id = context_id, 0; }
int cuCtxGetDevice(int *device) { return *device = 0, 0; }
int cuEventCreate(uint64_t **event, unsigned flags) { return *event = calloc(1, 8), __sync_fetch_and_add(&events, 1), 0; }
int cuEventQuery(uint64_t *event) { return CALL(*event > now() ? 600 : 0); }

int cuEventRecord(uint64_t *event, size_t stream) {
    if (streams[stream].is_capturing) abort();
    return CALL((*event = occupy(stream, 0), 0));
}

int cuEventElapsedTime(float *millis, uint64_t *from, uint64_t *to) {
    return *millis = (int64_t)(*to - *from) / 1e6, *from > now() || *to > now() ? 600 : 0;
}
