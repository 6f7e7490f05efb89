/* Stands in for libcuda.so.1 on a machine with no GPU. Like the real one, it loads the tool that
 * the environment names when it starts. */

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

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
