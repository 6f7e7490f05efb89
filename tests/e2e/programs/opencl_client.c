/* An OpenCL program in steps, each of which gives zero or ends the process. */

#define CL_TARGET_OPENCL_VERSION 300
#define CL_USE_DEPRECATED_OPENCL_1_2_APIS
#include <CL/cl_ext.h>
#include <stdio.h>
#include <stdlib.h>

#define CHECK(call) ((call) ? (fprintf(stderr, "failed: %s\n", #call), exit(1)) : (void)0)
#define EXTENSION(name) ((name##_fn)clGetExtensionFunctionAddressForPlatform(platform, #name))
#define NO_EVENTS 0, NULL, NULL

enum { COUNT = 64, BYTES = COUNT * sizeof(int) };

static cl_platform_id platform;
static cl_device_id device;
static cl_context context;
static cl_command_queue queue;
static cl_mem a, b;
static cl_kernel twice;
static cl_int status;
static int values[COUNT];

int start(void) {
    if (queue) return 0;
    CHECK(clGetPlatformIDs(1, &platform, NULL));
    CHECK(clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 1, &device, NULL));
    CHECK(!(context = clCreateContext(NULL, 1, &device, NULL, NULL, NULL)));
    CHECK(!(queue = clCreateCommandQueueWithProperties(context, device, NULL, NULL)));
    CHECK(!(a = clCreateBuffer(context, 0, BYTES, NULL, NULL)));
    CHECK(!(b = clCreateBuffer(context, 0, BYTES, NULL, NULL)));
    for (int i = 0; i < COUNT; i++) values[i] = i;
    return 0;
}

int round_trip(void) {
    int received[COUNT];
    start();
    CHECK(clEnqueueWriteBuffer(queue, a, CL_FALSE, 0, BYTES, values, NO_EVENTS));
    CHECK(clEnqueueReadBuffer(queue, a, CL_TRUE, 0, BYTES, received, NO_EVENTS));
    return received[COUNT - 1] != values[COUNT - 1];
}

int build(void) {
    const char *source = "kernel void twice(global int *x) { x[get_global_id(0)] *= 2; }";
    cl_program program = clCreateProgramWithSource(context, 1, &source, NULL, NULL);
    CHECK(clBuildProgram(program, 0, NULL, NULL, NULL, NULL));
    CHECK(!(twice = clCreateKernel(program, "twice", NULL)));
    return clSetKernelArg(twice, 0, sizeof a, &a);
}

int buffers(void) {
    size_t global = COUNT, local = 8;
    CHECK(clEnqueueFillBuffer(queue, b, &(int){7}, sizeof(int), 0, BYTES, NO_EVENTS));
    CHECK(clEnqueueWriteBuffer(queue, a, CL_FALSE, 0, BYTES, values, NO_EVENTS));
    CHECK(clEnqueueNDRangeKernel(queue, twice, 1, NULL, &global, &local, NO_EVENTS));
    CHECK(clEnqueueCopyBuffer(queue, a, b, 0, 0, BYTES / 2, NO_EVENTS));
    int *mapped = clEnqueueMapBuffer(queue, b, CL_TRUE, CL_MAP_READ, 0, BYTES, NO_EVENTS, &status);
    CHECK(status || mapped[3] != 6 || mapped[COUNT - 1] != 7);
    CHECK(clEnqueueUnmapMemObject(queue, b, mapped, NO_EVENTS));
    return clFinish(queue);
}

int regions(void) {
    size_t origin[3] = {0}, region[3] = {4, 2, 1}, row;
    int received[COUNT];
    cl_image_format format = {CL_RGBA, CL_UNSIGNED_INT8};
    cl_image_desc shape = {CL_MEM_OBJECT_IMAGE2D, 4, 2};
    cl_mem image = clCreateImage(context, 0, &format, &shape, NULL, NULL);
    cl_mem copy = clCreateImage(context, 0, &format, &shape, NULL, NULL);
    CHECK(clEnqueueWriteBufferRect(queue, a, CL_FALSE, origin, origin, region, 0, 0, 0, 0, values, NO_EVENTS));
    CHECK(clEnqueueCopyBufferRect(queue, a, b, origin, origin, region, 0, 0, 0, 0, NO_EVENTS));
    CHECK(clEnqueueReadBufferRect(queue, b, CL_TRUE, origin, origin, region, 0, 0, 0, 0, received, NO_EVENTS));
    CHECK(received[1] != 1);
    CHECK(clEnqueueFillImage(queue, image, (cl_uint[4]){0}, origin, region, NO_EVENTS));
    CHECK(clEnqueueWriteImage(queue, image, CL_FALSE, origin, region, 0, 0, values, NO_EVENTS));
    CHECK(clEnqueueCopyImageToBuffer(queue, image, a, origin, region, 0, NO_EVENTS));
    CHECK(clEnqueueCopyBufferToImage(queue, a, copy, 0, origin, region, NO_EVENTS));
    CHECK(clEnqueueCopyImage(queue, copy, image, origin, origin, region, NO_EVENTS));
    CHECK(clEnqueueReadImage(queue, image, CL_TRUE, origin, region, 0, 0, received, NO_EVENTS));
    CHECK(received[7] != 7);
    int *mapped = clEnqueueMapImage(queue, image, CL_TRUE, CL_MAP_READ, origin, region, &row, NULL, NO_EVENTS, &status);
    CHECK(status || mapped[2] != 2);
    CHECK(clEnqueueUnmapMemObject(queue, image, mapped, NO_EVENTS));
    return clFinish(queue);
}

int svm(void) {
    int *memory = clSVMAlloc(context, CL_MEM_READ_WRITE, BYTES, 0);
    CHECK(clEnqueueSVMMemFill(queue, memory, &(int){7}, sizeof(int), BYTES, NO_EVENTS));
    CHECK(clEnqueueSVMMemcpy(queue, CL_FALSE, memory, values, 8, NO_EVENTS));
    CHECK(clEnqueueSVMMap(queue, CL_TRUE, CL_MAP_READ, memory, BYTES, NO_EVENTS));
    CHECK(memory[1] != 1 || memory[2] != 7);
    CHECK(clEnqueueSVMUnmap(queue, memory, NO_EVENTS));
    return clFinish(queue);
}

int usm(void) {
    void *on_device = EXTENSION(clDeviceMemAllocINTEL)(context, device, NULL, BYTES, 0, NULL);
    int *shared = EXTENSION(clSharedMemAllocINTEL)(context, device, NULL, BYTES, 0, NULL);
    CHECK(EXTENSION(clEnqueueMemsetINTEL)(queue, on_device, 0, BYTES, NO_EVENTS));
    CHECK(EXTENSION(clEnqueueMemFillINTEL)(queue, on_device, &(int){7}, sizeof(int), 16, NO_EVENTS));
    CHECK(EXTENSION(clEnqueueMemcpyINTEL)(queue, CL_FALSE, on_device, values, 8, NO_EVENTS));
    CHECK(EXTENSION(clEnqueueMemcpyINTEL)(queue, CL_TRUE, shared, on_device, BYTES, NO_EVENTS));
    CHECK(EXTENSION(clEnqueueMigrateMemINTEL)(queue, shared, BYTES, CL_MIGRATE_MEM_OBJECT_HOST, NO_EVENTS));
    return clFinish(queue) || shared[1] != 1 || shared[2] != 7 || shared[4] != 0;
}

static cl_event gate, gated;

/* Enqueues a fill that cannot run before `open_gate`. */
int enqueue_behind_gate(void) {
    CHECK(!(gate = clCreateUserEvent(context, NULL)));
    return clEnqueueFillBuffer(queue, a, &(int){0}, sizeof(int), 0, BYTES, 1, &gate, &gated);
}

int open_gate(void) { return clSetUserEventStatus(gate, CL_COMPLETE); }

/* Gives how many times it asked. */
int poll_around_gate(void) {
    int polls = 0;
    do {
        if (++polls == 100000) open_gate();
        CHECK(clGetEventInfo(gated, CL_EVENT_COMMAND_EXECUTION_STATUS, sizeof status, &status, NULL));
    } while (status != CL_COMPLETE);
    return polls;
}

static void print_queue(cl_command_queue queue) {
    cl_queue_properties flags = 99, list[8] = {0};
    size_t size = 0;
    cl_ulong time;
    cl_uint references;
    cl_event event, hold = clCreateUserEvent(context, NULL);
    printf("flags %d", clGetCommandQueueInfo(queue, CL_QUEUE_PROPERTIES, sizeof flags, &flags, NULL));
    printf(" %lu, list %d", flags, clGetCommandQueueInfo(queue, CL_QUEUE_PROPERTIES_ARRAY, sizeof list, list, &size));
    printf(" %zu %lu %lu", size, list[0], list[1]);
    /* While it is held back, the driver's own references do not change. */
    CHECK(clEnqueueCopyBuffer(queue, a, b, 0, 0, BYTES, 1, &hold, &event));
    CHECK(clGetEventInfo(event, CL_EVENT_REFERENCE_COUNT, sizeof references, &references, NULL));
    CHECK(clSetUserEventStatus(hold, CL_COMPLETE) || clWaitForEvents(1, &event));
    printf(", references %u, profiling %d\n", references,
           clGetEventProfilingInfo(event, CL_PROFILING_COMMAND_END, sizeof time, &time, NULL));
    CHECK(clReleaseEvent(event) || clReleaseCommandQueue(queue));
}

/* Prints all that could tell the program of a tracer. */
int look_around(void) {
    cl_queue_properties lists[][3] = {
        {0},
        {CL_QUEUE_PROPERTIES, CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE},
        {CL_QUEUE_PROPERTIES, CL_QUEUE_PROFILING_ENABLE},
    };
    print_queue(clCreateCommandQueue(context, device, 0, NULL));
    print_queue(clCreateCommandQueue(context, device, CL_QUEUE_PROFILING_ENABLE, NULL));
    print_queue(clCreateCommandQueueWithProperties(context, device, NULL, NULL));
    for (int i = 0; i < 3; i++) print_queue(clCreateCommandQueueWithProperties(context, device, lists[i], NULL));

    cl_event untouched = NULL;
    clCreateCommandQueueWithProperties(context, NULL, NULL, &status);
    printf("errors %d", status);
    printf(" %d", clEnqueueCopyBuffer(queue, a, b, 0, 0, 2 * BYTES, 0, NULL, &untouched));
    printf(" %d", clEnqueueCopyBuffer(NULL, a, b, 0, 0, BYTES, NO_EVENTS));
    printf(" %d", clGetEventProfilingInfo(NULL, CL_PROFILING_COMMAND_END, 0, NULL, NULL));
    printf(" %d %d\n", !untouched, !clGetExtensionFunctionAddressForPlatform(platform, "clEnqueueMemcpyINTEL"));
    return fflush(stdout);
}

int enqueue_only(void) { return clEnqueueNDRangeKernel(queue, twice, 1, NULL, &(size_t){COUNT}, NULL, NO_EVENTS); }
