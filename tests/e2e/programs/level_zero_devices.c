/* A Level Zero program for a machine with a GPU and an NPU, as steps that may come in any order.
 * Flags are 1 for GPUs, 2 for NPUs, and 3 for both. */

#include <stdint.h>
#include <stdio.h>

typedef void *Handle;
typedef struct { uint32_t stype; void *next; uint32_t fields[128]; } Description;

int zeInit(), zeInitDrivers(), zeDriverGet(), zeDeviceGet(), zeDeviceGetProperties(), zeContextCreate(),
    zeCommandQueueCreate(), zeCommandListCreate(), zeCommandListCreateImmediate(), zeCommandListClose(),
    zeCommandListReset(), zeCommandListAppendMemoryFill(), zeCommandListAppendBarrier(),
    zeCommandQueueExecuteCommandLists(), zeCommandQueueSynchronize(), zeCommandListHostSynchronize(),
    zeCommandListDestroy(), zeCommandQueueDestroy(), zeEventPoolCreate(), zeEventCreate(),
    zeEventHostSynchronize(), zeEventHostReset(), zeFenceCreate(), zeFenceHostSynchronize(), zeFenceDestroy();

enum { GPU = 1, NPU = 2 };
enum { PROPERTIES = 3, CONTEXT = 0xd, QUEUE, LIST, POOL, EVENT, FENCE, DRIVER_TYPES = 0x20021 };

static struct { Handle driver, device, context, queue, recorded, immediate, event; } kinds[NPU + 1];

static void find_devices(Handle *drivers, uint32_t count) {
    for (uint32_t index = 0, one = 1; index < count; index++) {
        Handle device;
        Description properties = {PROPERTIES};
        if (zeDeviceGet(drivers[index], &one, &device) || zeDeviceGetProperties(device, &properties)) continue;
        int kind = properties.fields[0] == 1 ? GPU : NPU;
        kinds[kind].driver = drivers[index], kinds[kind].device = device;
        printf(" %s", kind == GPU ? "GPU" : "NPU");
    }
}

int init(int flags) {
    Handle drivers[4];
    uint32_t count = 4;
    int status = zeInit(flags == 3 ? 0 : flags) || zeDriverGet(&count, drivers);
    if (!status) find_devices(drivers, count);
    return status;
}

int init_drivers(int flags) {
    Handle drivers[4];
    uint32_t count = 0;
    Description types = {DRIVER_TYPES, NULL, {flags}};
    int status = zeInitDrivers(&count, NULL, &types) || zeInitDrivers(&count, drivers, &types);
    if (!status) find_devices(drivers, count);
    return status;
}

int create(int kind) {
    __auto_type it = &kinds[kind];
    Handle pool;
    return !it->device || zeContextCreate(it->driver, &(Description){CONTEXT}, &it->context) ||
           zeEventPoolCreate(it->context, &(Description){POOL, NULL, {1, 1}}, 0, NULL, &pool) ||
           zeEventCreate(pool, &(Description){EVENT}, &it->event) ||
           zeCommandQueueCreate(it->context, it->device, &(Description){QUEUE}, &it->queue) ||
           zeCommandListCreate(it->context, it->device, &(Description){LIST}, &it->recorded) ||
           zeCommandListCreateImmediate(it->context, it->device, &(Description){QUEUE}, &it->immediate);
}

static int fill(Handle list, char *byte, Handle event) {
    return zeCommandListAppendMemoryFill(list, byte, "x", (size_t)1, (size_t)1, event, 0, NULL);
}

static int execute(int kind) {
    __auto_type it = &kinds[kind];
    Handle fence;
    return zeFenceCreate(it->queue, &(Description){FENCE}, &fence) || zeCommandListClose(it->recorded) ||
           zeCommandQueueExecuteCommandLists(it->queue, 1, &it->recorded, fence) ||
           zeFenceHostSynchronize(fence, UINT64_MAX) || zeCommandQueueSynchronize(it->queue, UINT64_MAX) ||
           zeFenceDestroy(fence) || zeCommandListReset(it->recorded);
}

/* One fill on each list. */
int run(int kind) {
    __auto_type it = &kinds[kind];
    char bytes[2] = {0};
    return !it->queue || fill(it->immediate, &bytes[0], it->event) || zeEventHostSynchronize(it->event, UINT64_MAX) ||
           zeCommandListHostSynchronize(it->immediate, UINT64_MAX) || zeEventHostReset(it->event) ||
           fill(it->recorded, &bytes[1], NULL) || execute(kind) || bytes[0] != 'x' || bytes[1] != 'x';
}

/* An empty list, one with only a barrier, and a fill that the driver refuses. */
int run_nothing(int kind) {
    __auto_type it = &kinds[kind];
    char byte;
    return execute(kind) || zeCommandListAppendBarrier(it->recorded, NULL, 0, NULL) || execute(kind) ||
           !zeCommandListAppendMemoryFill(it->immediate, &byte, "x", (size_t)0, (size_t)1, NULL, 0, NULL);
}

int destroy(int kind) {
    __auto_type it = &kinds[kind];
    return !it->queue || zeCommandListDestroy(it->recorded) || zeCommandListDestroy(it->immediate) ||
           zeCommandQueueDestroy(it->queue);
}
