// CUPTI with kernspan's settings and nothing behind it: the floor that kernspan is measured against.
// With RECORD_TO set, it writes the buffers there as text, for tests that have no GPU.

#include <cupti.h>
#include <unistd.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <ctime>
#include <mutex>
#include <regex>
#include <thread>
#include <vector>

static const size_t BUFFER_BYTES = 256 << 10;
static std::mutex lock;
static auto &spare = *new std::vector<uint8_t *>;
static FILE *recording;
static std::atomic<bool> exiting;

static uint64_t now_ns() {
    timespec time;
    clock_gettime(CLOCK_MONOTONIC_RAW, &time);
    return time.tv_sec * 1000000000ull + time.tv_nsec;
}

static void requested(uint8_t **buffer, size_t *size, size_t *max_records) {
    std::lock_guard<std::mutex> held(lock);
    if (spare.empty()) spare.push_back((uint8_t *)calloc(1, BUFFER_BYTES));
    *buffer = spare.back(), *size = BUFFER_BYTES, *max_records = 0;
    spare.pop_back();
}

static void completed(CUcontext, uint32_t, uint8_t *buffer, size_t, size_t used) {
    std::lock_guard<std::mutex> held(lock);
    spare.push_back(buffer);
    if (!recording || !used) return;
    for (CUpti_Activity *record = nullptr; cuptiActivityGetNextRecord(buffer, used, &record) == CUPTI_SUCCESS;) {
        const char *name = ((CUpti_ActivityKernel9 *)record)->name;
        if (record->kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL) fprintf(recording, "name %zx %s\n", (size_t)name, name);
    }
    fprintf(recording, "buffer ");
    for (size_t index = 0; index < used; index++) fprintf(recording, "%02x", buffer[index]);
    fprintf(recording, "\n");
}

static void enable_calls(CUpti_CallbackDomain domain, CUptiResult (*enable)(CUpti_CallbackId, uint8_t)) {
    std::regex traced(
        "cu(da)?((Launch|GraphLaunch|Memcpy|Memset|Malloc|Free|HostAlloc|MemAlloc|MemFree|MemHostAlloc"
        "|ModuleLoad|LibraryLoad|GraphInstantiate|EventRecord|StreamWaitEvent|Stream(Begin|End)Capture).*|([^_]*Synchronize|EventQuery|StreamQuery)(_.*)?)");
    const char *name;
    for (uint32_t id = 0; id < 2048; id++)
        if (cuptiGetCallbackName(domain, id, &name) == CUPTI_SUCCESS && name && std::regex_match(name, traced)) enable(id, 1);
}

extern "C" int InitializeInjection() {
    if (const char *path = getenv("RECORD_TO")) recording = fopen(path, "w");
    cuptiSetThreadIdType(CUPTI_ACTIVITY_THREAD_ID_TYPE_SYSTEM);
    cuptiActivityRegisterTimestampCallback(now_ns);
    cuptiActivityRegisterCallbacks(requested, completed);
    for (auto kind : {CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, CUPTI_ACTIVITY_KIND_MEMCPY, CUPTI_ACTIVITY_KIND_MEMCPY2, CUPTI_ACTIVITY_KIND_MEMSET,
                      CUPTI_ACTIVITY_KIND_CUDA_EVENT, CUPTI_ACTIVITY_KIND_SYNCHRONIZATION})
        if (cuptiActivityEnable(kind) != CUPTI_SUCCESS) abort();
    if (getenv("TRACE_WHOLE_GRAPHS")) cuptiActivityEnable(CUPTI_ACTIVITY_KIND_GRAPH_TRACE);
    enable_calls(CUPTI_CB_DOMAIN_DRIVER_API, cuptiActivityEnableDriverApi);
    enable_calls(CUPTI_CB_DOMAIN_RUNTIME_API, cuptiActivityEnableRuntimeApi);
    static auto &flusher = *new std::thread([] {
        for (; !exiting; usleep(100000)) cuptiActivityFlushAll(0);
    });
    atexit([] {
        exiting = true;
        flusher.join();
        cuptiActivityFlushAll(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED);
    });
    return 1;
}
