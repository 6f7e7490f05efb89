/* Stands in for libcuda.so.1 on a machine with no GPU. Like the real one, it loads the tool that
 * the environment names when it starts. */

#include <dlfcn.h>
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
