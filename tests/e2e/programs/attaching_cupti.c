/* Stands in for a CUPTI that is attached and detached while the program runs on cuda_driver.c. It
 * aborts on what makes the real one crash or fault. The real library names calls and steps through
 * records. */

#include <cupti.h>
#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

uint64_t occupy(size_t stream, uint64_t ns);
extern void (*around_call)(int is_exit);

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static CUpti_BuffersCallbackRequestFunc request;
static CUpti_BuffersCallbackCompleteFunc complete;
static _Atomic CUpti_CallbackFunc subscriber;
static atomic_int is_attached, is_detaching, has_domains, kernels_on, calls_on, has_run_off, entering;
static atomic_int attachments;
static uint32_t correlation;
static uint8_t *buffer;
static size_t size, used;
static uint64_t finished_at;

static void *real(const char *name) { return dlsym(dlopen(getenv("REAL_CUPTI"), RTLD_NOW), name); }
static uint64_t now(void) { return occupy(6, 0); }

static void forbid(int condition, const char *what) {
    if (condition) fprintf(stderr, "CUPTI: %s\n", what), abort();
}

static void call_back(uint32_t id, int is_exit) {
    CUpti_CallbackData data = {.callbackSite = is_exit};
    CUpti_CallbackFunc callback = subscriber;
    entering += !is_exit;
    if (callback && has_domains) callback(NULL, CUPTI_CB_DOMAIN_DRIVER_API, id, &data);
    entering -= !is_exit;
}

static void around_other_call(int is_exit) { call_back(CUPTI_DRIVER_TRACE_CBID_cuEventRecord, is_exit); }

static CUptiResult attach(void) {
    if (atomic_exchange(&is_attached, 1)) return 0;
    /* As in the real one, launches wait meanwhile. */
    pthread_mutex_lock(&lock);
    attachments++, around_call = around_other_call;
    usleep(getenv("SLOW_ATTACHING") ? 500000 : 15000);
    return pthread_mutex_unlock(&lock);
}

static void give_back(void) {
    if (buffer) complete(NULL, 0, buffer, size, used);
    buffer = NULL;
}

static void append(const void *record, size_t bytes) {
    size_t max_records;
    if (buffer && used + bytes > size) give_back();
    if (!buffer) request(&buffer, &size, &max_records), used = 0;
    memcpy(buffer + used, record, bytes);
    used += bytes;
}

/* The program's launch of a kernel. Returns when that will end. */
uint64_t launch(size_t stream, const char *name, uint64_t ns) {
    enum { ID = CUPTI_DRIVER_TRACE_CBID_cuLaunchKernel };
    CUpti_ActivityAPI call = {CUPTI_ACTIVITY_KIND_DRIVER, ID, .threadId = syscall(SYS_gettid)};
    call_back(ID, 0);
    forbid(is_detaching, "a launch while it detaches");
    pthread_mutex_lock(&lock);
    call.start = now();
    uint64_t end = occupy(stream, ns);
    call.end = now(), call.correlationId = ++correlation;
    CUpti_ActivityKernel10 kernel = {CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, .start = end - ns, .end = end,
        .name = name, .contextId = 1, .streamId = 10 + stream, .correlationId = correlation};
    if (kernels_on) append(&kernel, sizeof kernel), finished_at = end > finished_at ? end : finished_at;
    if (calls_on) append(&call, sizeof call);
    has_run_off |= is_attached && !kernels_on && finished_at;
    pthread_mutex_unlock(&lock);
    call_back(ID, 1);
    return end;
}

int count_attachments(void) { return attachments; }
int is_detached(void) { return !is_attached; }
int has_begun_to_detach(void) { return is_detaching || !is_attached; }
int is_recording(void) { return kernels_on; }
int has_buffers_of(CUpti_BuffersCallbackRequestFunc function) { return request == function; }

CUptiResult cuptiFinalize(void) {
    is_detaching = 1;
    forbid(has_run_off, "detached after work ran with its records off");
    subscriber = NULL, has_domains = kernels_on = calls_on = 0;
    usleep(getenv("SLOW_DETACHING") ? 500000 : 3000);
    forbid(entering, "a thread was held on entering a call");
    correlation = finished_at = is_attached = is_detaching = 0;
    return 0;
}

CUptiResult cuptiActivityFlushAll(uint32_t is_forced) {
    pthread_mutex_lock(&lock);
    if (is_forced || finished_at <= now()) give_back();
    return pthread_mutex_unlock(&lock);
}

static CUptiResult switch_kind(CUpti_ActivityKind kind, int on) {
    if (kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL) kernels_on = on;
    if (kind == CUPTI_ACTIVITY_KIND_DRIVER) calls_on = on;
    return attach();
}

CUptiResult cuptiSubscribe(CUpti_SubscriberHandle *handle, CUpti_CallbackFunc callback, void *user) {
    if (subscriber) return CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED;
    return subscriber = callback, attach();
}

CUptiResult cuptiActivityRegisterCallbacks(CUpti_BuffersCallbackRequestFunc a, CUpti_BuffersCallbackCompleteFunc b) {
    forbid(buffer != NULL, "a client would get another's buffer");
    return request = a, complete = b, attach();
}

CUptiResult cuptiUnsubscribe(CUpti_SubscriberHandle handle) { return subscriber = NULL, has_domains = 0; }
CUptiResult cuptiEnableDomain(uint32_t on, CUpti_SubscriberHandle handle, CUpti_CallbackDomain domain) { return has_domains = on, 0; }
CUptiResult cuptiActivityEnable(CUpti_ActivityKind kind) { return switch_kind(kind, 1); }
CUptiResult cuptiActivityDisable(CUpti_ActivityKind kind) { return switch_kind(kind, 0); }
CUptiResult cuptiActivityRegisterTimestampCallback(CUpti_TimestampCallbackFunc clock) { return attach(); }
CUptiResult cuptiSetThreadIdType(CUpti_ActivityThreadIdType type) { return attach(); }
CUptiResult cuptiActivityGetNumDroppedRecords(CUcontext context, uint32_t stream, size_t *count) { return *count = 0; }
CUptiResult cuptiGetVersion(uint32_t *version) { return *version = getenv("OLD_CUPTI") ? 22 : CUPTI_API_VERSION, 0; }

#define REAL(name, ...) return ((__typeof__(name) *)real(#name))(__VA_ARGS__)
CUptiResult cuptiGetResultString(CUptiResult a, const char **b) { REAL(cuptiGetResultString, a, b); }
CUptiResult cuptiGetCallbackName(CUpti_CallbackDomain a, uint32_t b, const char **c) { REAL(cuptiGetCallbackName, a, b, c); }
CUptiResult cuptiActivityGetNextRecord(uint8_t *a, size_t b, CUpti_Activity **c) { REAL(cuptiActivityGetNextRecord, a, b, c); }
