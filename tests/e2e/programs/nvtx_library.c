/* A library with NVIDIA's NVTX headers compiled in. */

#include <nvtx3/nvToolsExt.h>
#include <pthread.h>

static void *end_range(void *range) {
    nvtxRangeEnd(*(nvtxRangeId_t *)range);
    return NULL;
}

static nvtxEventAttributes_t attributes(int type, const void *message) {
    nvtxEventAttributes_t made = {.version = NVTX_VERSION, .size = NVTX_EVENT_ATTRIB_STRUCT_SIZE};
    made.messageType = type;
    made.message.ascii = message;
    return made;
}

void ranges(void (*callback)(void)) {
    nvtxDomainHandle_t domain = nvtxDomainCreateW(L"bibliothèque");
    nvtxEventAttributes_t registered = attributes(NVTX_MESSAGE_TYPE_REGISTERED, nvtxDomainRegisterStringA(domain, "registered"));
    registered.category = 3;
    registered.payloadType = NVTX_PAYLOAD_TYPE_INT32;
    registered.payload.iValue = -5;
    nvtxEventAttributes_t wide = attributes(NVTX_MESSAGE_TYPE_UNICODE, L"wide mark");

    nvtxRangePushA("aten::addmm, seq = 1, op_id = 2");
    nvtxDomainRangePushEx(domain, &registered);
    /* Each domain pops its own. */
    nvtxRangePop();
    nvtxDomainMarkEx(domain, &wide);
    nvtxRangePushW(L"wide \U0001F680");
    callback();
    nvtxRangePop();
    nvtxDomainRangePop(domain);

    nvtxRangeId_t range = nvtxRangeStartA("across threads");
    pthread_t thread;
    pthread_create(&thread, NULL, end_range, &range);
    pthread_join(thread, NULL);
}

void misuse(void (*callback)(void)) {
    nvtxEventAttributes_t too_short = attributes(NVTX_MESSAGE_TYPE_ASCII, (void *)1);
    too_short.size = 4;
    nvtxRangePop();
    nvtxRangeEnd(12345);
    nvtxRangePushA(NULL);
    nvtxRangePushEx(&too_short);
    nvtxRangePop();
    nvtxRangePop();
    callback();
}
