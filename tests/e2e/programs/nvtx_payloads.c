/* A library that uses NVTX's payload extension, from NVIDIA's headers. */

#include <nvtx3/nvToolsExtPayload.h>
#include <stddef.h>
#include <string.h>
#include <sys/mman.h>
#include <uchar.h>

#define TYPE(name) NVTX_PAYLOAD_ENTRY_TYPE_##name
#define FLAG(name) NVTX_PAYLOAD_ENTRY_FLAG_##name
#define FIELD(name) NVTX_PAYLOAD_SCHEMA_ATTR_FIELD_##name
#define LIST(type, ...) (type[]){__VA_ARGS__}, sizeof (type[]){__VA_ARGS__} / sizeof(type)
#define ENTRIES(...) LIST(nvtxPayloadSchemaEntry_t, __VA_ARGS__)
#define PAYLOADS(...) LIST(nvtxPayloadData_t, __VA_ARGS__)
#define OF(schema, value) {schema, sizeof value, &value}
#define DOMAIN nvtxDomainCreateA("library")

enum { STATIC = NVTX_PAYLOAD_SCHEMA_TYPE_STATIC, DYNAMIC, UNION, FIRST_ID = NVTX_PAYLOAD_SCHEMA_ID_STATIC_START };

/* An id of zero asks for one. The fields that the mask leaves out are rubbish. */
static uint64_t schema(uint64_t id, int type, size_t pack, const nvtxPayloadSchemaEntry_t *entries, size_t count) {
    nvtxPayloadSchemaAttr_t made;
    memset(&made, 0xab, sizeof made);
    made.fieldMask = FIELD(TYPE) | FIELD(ENTRIES) | FIELD(NUM_ENTRIES);
    made.type = type, made.entries = entries, made.numEntries = count;
    if (id) made.fieldMask |= FIELD(SCHEMA_ID), made.schemaId = id;
    if (pack) made.fieldMask |= FIELD(ALIGNMENT), made.packAlign = pack;
    return nvtxPayloadSchemaRegister(DOMAIN, &made);
}

static uint64_t enumeration(uint64_t id, size_t size, const nvtxPayloadEnum_t *entries, size_t count) {
    uint64_t mask = NVTX_PAYLOAD_ENUM_ATTR_FIELD_ENTRIES | NVTX_PAYLOAD_ENUM_ATTR_FIELD_NUM_ENTRIES |
                    NVTX_PAYLOAD_ENUM_ATTR_FIELD_SIZE | NVTX_PAYLOAD_ENUM_ATTR_FIELD_SCHEMA_ID;
    return nvtxPayloadEnumRegister(DOMAIN, &(nvtxPayloadEnumAttr_t){mask, NULL, entries, count, size, id});
}

static void push(const char *name, const nvtxPayloadData_t *payloads, size_t count) {
    nvtxEventAttributes_t made = {.version = NVTX_VERSION, .size = NVTX_EVENT_ATTRIB_STRUCT_SIZE};
    made.messageType = NVTX_MESSAGE_TYPE_REGISTERED, made.message.registered = nvtxDomainRegisterStringA(DOMAIN, name);
    if (count) made.payloadType = NVTX_PAYLOAD_TYPE_EXT, made.reserved0 = count, made.payload.ullValue = (uintptr_t)payloads;
    nvtxDomainRangePushEx(DOMAIN, &made);
}

/* Passes the payloads at both ends. */
static void range(const char *name, const nvtxPayloadData_t *payloads, size_t count) {
    push(name, payloads, count);
    nvtxRangePopPayload(DOMAIN, payloads, count);
}

void collectives(void (*callback)(void)) {
    struct Call { uint64_t group; size_t bytes; int operation; } call = {-1, 0, 7};
    push("init", NULL, 0);
    enumeration(FIRST_ID + 1, sizeof(int), LIST(nvtxPayloadEnum_t, {"Sum", 0}, {"Negative", -1}));
    for (int copy = 0; copy < 2; copy++)
        schema(FIRST_ID, STATIC, 0, ENTRIES({0, TYPE(UINT64), "Group"}, {0, TYPE(SIZE), "Size [bytes]"},
                                            {0, FIRST_ID + 1, "Operation", .offset = offsetof(struct Call, operation)}));
    nvtxRangePopPayload(DOMAIN, PAYLOADS(OF(FIRST_ID, call)));
    for (int operation = 0; operation > -2; operation--) {
        call = (struct Call){5, 4096, operation};
        push("reduce", PAYLOADS(OF(FIRST_ID, call)));
        if (operation == 0) callback();
        nvtxDomainRangePop(DOMAIN);
    }
}

void calls(void (*callback)(void)) {
    struct { const char *message; int number; } events[] = {{"pushed", 1}, {"renamed", 2}, {"marked", 3}, {"started", 4}};
    uint64_t event = schema(0, STATIC, 0, ENTRIES({FLAG(EVENT_MESSAGE), TYPE(CSTRING), "message"}, {0, TYPE(INT), "number"}));
    double half = 0.5;
    if (!nvtxDomainIsEnabled(DOMAIN)) return;
    nvtxRangePushPayload(DOMAIN, PAYLOADS(OF(event, events[0]), OF(TYPE(DOUBLE), half)));
    nvtxMarkPayload(DOMAIN, PAYLOADS(OF(event, events[2])));
    callback();
    nvtxRangePopPayload(DOMAIN, PAYLOADS({event, SIZE_MAX, &events[1]}));
    nvtxRangeId_t started = nvtxRangeStartPayload(DOMAIN, PAYLOADS(OF(event, events[3])));
    nvtxRangeEndPayload(DOMAIN, started, PAYLOADS({TYPE(CSTRING), SIZE_MAX, "the end"}));
    nvtxRangeEndPayload(DOMAIN, nvtxRangeStartPayload(DOMAIN, NULL, 0), NULL, 0);
}

void types(void (*callback)(void)) {
    struct {
        int8_t small;
        struct { short x; double y; } point;
        int shape[3];
        uint16_t half, brain;
        char text[4];
        char16_t wide[5];
        nvtxStringHandle_t handle;
        uint8_t access;
        __int128 hidden;
        const char *copied;
        unsigned unnamed;
    } fixed = {-3, {1, 2.5}, {2, -3, 4}, 0xbe00, 0x4000, "full", u"é🚀", nvtxDomainRegisterStringA(DOMAIN, "registered"), 3, 1, "copied", 9};
    uint64_t point = schema(0, STATIC, 0, ENTRIES({0, TYPE(SHORT), "x"}, {0, TYPE(DOUBLE), "y"}));
    uint64_t access = enumeration(0, 1, LIST(nvtxPayloadEnum_t, {"read", 1, 1}, {"write", 2, 1}, {"run", 4, 1}));
    uint64_t id = schema(0, STATIC, 0, ENTRIES(
        {0, TYPE(INT8), "small"}, {0, point, "point"}, {FLAG(ARRAY_FIXED_SIZE), TYPE(INT), "shape", NULL, 3},
        {0, TYPE(FLOAT16), "half"}, {0, TYPE(BF16), "brain"}, {0, TYPE(CSTRING), "text", NULL, 4},
        {0, TYPE(CSTRING_UTF16), "wide", NULL, 5}, {0, TYPE(NVTX_REGISTERED_STRING_HANDLE), "handle"},
        {0, access, "access"}, {FLAG(HIDE), TYPE(INT128), "hidden"},
        {FLAG(POINTER) | FLAG(DEEP_COPY), TYPE(CSTRING), "copied"}, {0, TYPE(UINT)}));
    range("static", PAYLOADS(OF(id, fixed)));

    struct __attribute__((packed)) { char a; int b; } packed = {1, 70000};
    id = schema(0, STATIC, 1, ENTRIES({0, TYPE(CHAR), "a"}, {0, TYPE(INT), "b"}));
    range("packed", PAYLOADS(OF(id, packed)));

    int elsewhere[] = {7, 8};
    struct { char name[3]; short count; float values[2]; int *elsewhere; char last; } dynamic = {"ab", 2, {0.5, 1.5}, elsewhere, 6};
    id = schema(0, DYNAMIC, 0, ENTRIES(
        {FLAG(ARRAY_ZERO_TERMINATED), TYPE(CSTRING), "name"}, {0, TYPE(SHORT), "count"},
        {FLAG(ARRAY_LENGTH_INDEX), TYPE(FLOAT), "values", NULL, 1},
        {FLAG(POINTER) | FLAG(ARRAY_LENGTH_INDEX), TYPE(INT), "elsewhere", NULL, 1}, {0, TYPE(CHAR), "last"}));
    range("dynamic", PAYLOADS(OF(id, dynamic), OF(NVTX_TYPE_PAYLOAD_SCHEMA_REFERENCED, elsewhere)));
}

void unreadable(void (*callback)(void)) {
    /* Reading past the last of these crashes. */
    int *numbers = (int *)((char *)mmap(NULL, 8192, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) + 4096) - 3;
    mprotect(numbers + 3, 4096, PROT_NONE);
    numbers[0] = 1, numbers[1] = 2, numbers[2] = 3;
    uint64_t id = schema(0, STATIC, 0, ENTRIES(
        {0, TYPE(INT), "before"}, {0, 999, "unknown"}, {0, TYPE(INT), "unplaced"}, {0, TYPE(INT), "placed", .offset = 8},
        {0, TYPE(INT), "far", .offset = -2}));
    range("unknown type", PAYLOADS({id, 12, numbers}));

    long wild[] = {8, 8, 8, 0, 1};
    id = schema(0, STATIC, 0, ENTRIES(
        {FLAG(POINTER), TYPE(INT), "number"}, {0, TYPE(CSTRING), "text"}, {0, TYPE(NVTX_REGISTERED_STRING_HANDLE), "handle"},
        {FLAG(DEEP_COPY), TYPE(CSTRING), "null"}, {0, TYPE(LONG), "after"}));
    range("wild pointers", PAYLOADS(OF(id, wild)));

    uint64_t pair = schema(0, STATIC, 0, ENTRIES({0, TYPE(INT), "first"}, {FLAG(ARRAY_FIXED_SIZE), TYPE(INT), "rest", NULL, 3}));
    range("short", PAYLOADS({pair, 12, numbers}));
    numbers[0] = numbers[1] = numbers[2] = -1;
    id = schema(0, DYNAMIC, 0, ENTRIES({0, TYPE(INT), "count"}, {FLAG(ARRAY_LENGTH_INDEX), TYPE(INT), "all"}));
    range("long array", PAYLOADS({id, 12, numbers}, {id, SIZE_MAX, numbers}));
    id = schema(0, DYNAMIC, 0, ENTRIES({FLAG(ARRAY_ZERO_TERMINATED), TYPE(CSTRING), "text"}));
    range("no zero", PAYLOADS({id, 12, numbers}));
    id = schema(0, UNION, 0, ENTRIES({0, TYPE(INT), "either"}, {0, TYPE(CSTRING), "or"}));
    range("union", PAYLOADS({id, 12, numbers}));
    range("unregistered", PAYLOADS({FIRST_ID + 9, 12, numbers}, {NVTX_TYPE_PAYLOAD_SCHEMA_RAW, 12, numbers}));

    nvtxPayloadSchemaRegister(DOMAIN, NULL), nvtxPayloadEnumRegister(DOMAIN, NULL);
    id = schema(0, STATIC, 0, NULL, 5);
    push("null", PAYLOADS({pair, 16, NULL}, {id, 12, numbers}));
    nvtxRangePopPayload(DOMAIN, NULL, 3);

    schema(FIRST_ID, STATIC, 0, ENTRIES({0, TYPE(INT), "mine"}));
    schema(FIRST_ID, STATIC, 0, ENTRIES({0, TYPE(FLOAT), "theirs"}));
    range("disputed", PAYLOADS({FIRST_ID, 4, numbers}));
}

void start_core(void) { nvtxInitialize(NULL); }

void push_payload_and_pop_plainly(void) {
    nvtxRangePushPayload(NULL, NULL, 0);
    nvtxRangePop();
}
