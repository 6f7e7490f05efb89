/* Stands in for the half of CUPTI that needs a GPU, and hands out recorded buffers. The other half,
 * which names calls and steps through records, is the real library's. */

#include <dlfcn.h>
#include <pthread.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static void (*request)(uint8_t **, size_t *, size_t *);
static void (*complete)(void *, uint32_t, uint8_t *, size_t, size_t);
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct { uint8_t *buffer; size_t size, used; } filled[16];
static int filled_count;
static size_t dropped;
static uint64_t kinds;
static int system_thread_ids;

enum { DRIVER = 4, RUNTIME = 5, MAX_CALLS = 2048 };
static uint8_t calls[RUNTIME + 1][MAX_CALLS];

static void *real(const char *name) { return dlsym(dlopen(getenv("REAL_CUPTI"), RTLD_NOW), name); }

/* The records wait for a flush. */
void replay(const uint8_t *records, size_t used, size_t also_dropped) {
    size_t max_records;
    pthread_mutex_lock(&lock);
    request(&filled[filled_count].buffer, &filled[filled_count].size, &max_records);
    memcpy(filled[filled_count].buffer, records, used);
    filled[filled_count++].used = used;
    dropped += also_dropped;
    pthread_mutex_unlock(&lock);
}

/* Takes a buffer the first time, and never returns it. Each call writes all over it. */
void write_to_kept_buffer(void) {
    static uint8_t *buffer;
    static size_t size, max_records;
    if (!buffer) request(&buffer, &size, &max_records);
    memset(buffer, 0xab, size);
}

uint64_t enabled_kinds(void) { return kinds; }

uint64_t enabled_calls(void) {
    uint64_t count = 0;
    for (int id = 0; id < MAX_CALLS; id++) count += calls[DRIVER][id] + calls[RUNTIME][id];
    return count;
}

int is_untouched(void) { return !kinds && !enabled_calls() && !system_thread_ids; }

static int switch_kind(uint32_t kind, int on) {
    kinds = (kinds & ~(1ull << kind)) | (uint64_t)on << kind;
    if (kind != DRIVER && kind != RUNTIME) return 0;
    int (*get_name)(uint32_t, uint32_t, const char **) = real("cuptiGetCallbackName");
    const char *name;
    for (int id = 0; id < MAX_CALLS; id++) calls[kind][id] = on && !get_name(kind == DRIVER ? 1 : 2, id, &name) && name;
    return 0;
}

/* As in the real one, a call does not go on by itself once CUDA has a context, which LATE stands for. */
static int switch_call(uint32_t kind, uint32_t id, int on) {
    calls[kind][id] = on && (!getenv("LATE") || kinds >> kind & 1);
    return 0;
}

int cuptiActivityFlushAll(uint32_t flags) {
    while (flags && getenv("FLUSH_HANGS")) pause();
    pthread_mutex_lock(&lock);
    for (int index = 0; index < filled_count; index++)
        complete(NULL, 0, filled[index].buffer, filled[index].size, filled[index].used);
    filled_count = 0;
    return pthread_mutex_unlock(&lock);
}

int cuptiActivityGetNumDroppedRecords(void *context, uint32_t stream, size_t *count) {
    pthread_mutex_lock(&lock);
    *count = dropped, dropped = 0;
    return pthread_mutex_unlock(&lock);
}

int cuptiActivityRegisterCallbacks(void *requested, void *completed) { return request = requested, complete = completed, 0; }
int cuptiActivityRegisterTimestampCallback(void *clock) { return 0; }
int cuptiActivityEnable(uint32_t kind) { return switch_kind(kind, 1); }
int cuptiActivityDisable(uint32_t kind) { return switch_kind(kind, 0); }
int cuptiActivityEnableDriverApi(uint32_t id, uint8_t on) { return switch_call(DRIVER, id, on); }
int cuptiActivityEnableRuntimeApi(uint32_t id, uint8_t on) { return switch_call(RUNTIME, id, on); }
int cuptiSetThreadIdType(uint32_t type) { return system_thread_ids = type, 0; }
int cuptiSubscribe(void **subscriber, void *callback, void *user) { return getenv("ALREADY_SUBSCRIBED") ? 39 : 0; }
int cuptiUnsubscribe(void *subscriber) { return 0; }
int cuptiEnableDomain(uint32_t on, void *subscriber, uint32_t domain) { return 0; }
int cuptiFinalize(void) { return 0; }

#define FORWARD(name) \
    int name(void *a, void *b, void *c) { return ((int (*)(void *, void *, void *))real(#name))(a, b, c); }
FORWARD(cuptiGetVersion)
FORWARD(cuptiGetResultString)
FORWARD(cuptiGetCallbackName)
FORWARD(cuptiActivityGetNextRecord)
