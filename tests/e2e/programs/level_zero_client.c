/* A Level Zero program that is linked to the loader. No package has its headers. */

#include <stdint.h>
#include <stdlib.h>

typedef void *Handle;
typedef struct { uint32_t stype; void *next; uint32_t fields[5]; } Description;

int zeInit(uint32_t flags);
int zeDriverGet(uint32_t *count, Handle *drivers);
int zeDeviceGet(Handle driver, uint32_t *count, Handle *devices);
int zeContextCreate(Handle driver, Description *, Handle *context);
int zeMemAllocDevice(Handle context, Description *, size_t size, size_t alignment, Handle device, void **memory);
int zeCommandListCreateImmediate(Handle context, Handle device, Description *, Handle *list);
int zeCommandListAppendMemoryCopy(Handle list, void *to, const void *from, size_t size, Handle event,
                                  uint32_t wait_count, Handle *wait_list);
int zeCommandListHostSynchronize(Handle list, uint64_t timeout);

enum { CONTEXT = 0xd, COMMAND_QUEUE = 0xe, DEVICE_MEMORY = 0x15 };

/* Copies a number to the device and back. Gives zero on success. */
int round_trip(void) {
    Handle driver, device, context, list, memory;
    uint32_t one = 1, sent = 42, received = 0;
    return zeInit(0) || zeDriverGet(&one, &driver) || zeDeviceGet(driver, &one, &device) ||
           zeContextCreate(driver, &(Description){CONTEXT}, &context) ||
           zeMemAllocDevice(context, &(Description){DEVICE_MEMORY}, 4, 4, device, &memory) ||
           zeCommandListCreateImmediate(context, device, &(Description){COMMAND_QUEUE}, &list) ||
           zeCommandListAppendMemoryCopy(list, memory, &sent, 4, NULL, 0, NULL) ||
           zeCommandListHostSynchronize(list, UINT64_MAX) ||
           zeCommandListAppendMemoryCopy(list, &received, memory, 4, NULL, 0, NULL) ||
           zeCommandListHostSynchronize(list, UINT64_MAX) || received != sent;
}

int main(void) { return round_trip(); }
