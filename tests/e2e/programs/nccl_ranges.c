/* Makes the NVTX ranges that NCCL 2.28 makes, with the same names and payload keys. */

#include <nvtx3/nvToolsExtPayload.h>

#define DOMAIN nvtxDomainCreateA("NCCL")

struct Payload { uint64_t communicator; int size, rank; };

static const nvtxPayloadSchemaEntry_t ENTRIES[] = {
    {0, NVTX_PAYLOAD_ENTRY_TYPE_UINT64, "NCCL communicator ID"},
    {0, NVTX_PAYLOAD_ENTRY_TYPE_INT, "No. of ranks"},
    {0, NVTX_PAYLOAD_ENTRY_TYPE_INT, "Rank"},
};

static uint64_t schema(size_t entries) {
    static uint64_t ids[4];
    nvtxPayloadSchemaAttr_t made = {
        .fieldMask = NVTX_PAYLOAD_SCHEMA_ATTR_FIELD_TYPE | NVTX_PAYLOAD_SCHEMA_ATTR_FIELD_ENTRIES | NVTX_PAYLOAD_SCHEMA_ATTR_FIELD_NUM_ENTRIES,
        .type = NVTX_PAYLOAD_SCHEMA_TYPE_STATIC, .entries = ENTRIES, .numEntries = entries};
    return ids[entries] ? ids[entries] : (ids[entries] = nvtxPayloadSchemaRegister(DOMAIN, &made));
}

/* With a communicator of zero, the range has no payload. */
void push(const char *name, uint64_t communicator) {
    nvtxPayloadData_t data = {schema(1), sizeof communicator, &communicator};
    nvtxEventAttributes_t made = {.version = NVTX_VERSION, .size = NVTX_EVENT_ATTRIB_STRUCT_SIZE};
    made.messageType = NVTX_MESSAGE_TYPE_ASCII, made.message.ascii = name;
    if (communicator) made.payloadType = NVTX_PAYLOAD_TYPE_EXT, made.reserved0 = 1, made.payload.ullValue = (uintptr_t)&data;
    nvtxDomainRangePushEx(DOMAIN, &made);
}

void pop(void) { nvtxDomainRangePop(DOMAIN); }

/* The ranges that create and abort a communicator give its id as they end. */
void manage(const char *name, uint64_t communicator, int size, int rank) {
    struct Payload payload = {communicator, size, rank};
    nvtxPayloadData_t data = {schema(3), sizeof payload, &payload};
    push(name, 0);
    nvtxRangePopPayload(DOMAIN, &data, 1);
}
