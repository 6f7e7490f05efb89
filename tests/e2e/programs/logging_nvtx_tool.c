/* An NVTX tool that prints what it is sent, written against NVIDIA's headers. */

#define NVTX_NO_IMPL
#include <nvtx3/nvToolsExt.h>
#include <stdio.h>
#include <string.h>

typedef const nvtxEventAttributes_t *Attributes;

static const char *create(const char *name) { return strdup(name); }
static int push(const char *domain, Attributes range) { return fprintf(stderr, "push %s %s\n", domain, range->message.ascii); }
static int pop(const char *domain) { return fprintf(stderr, "pop %s\n", domain); }
static void mark(const char *domain, Attributes mark) { fprintf(stderr, "mark %s %s\n", domain, mark->message.ascii); }
static void end(const char *domain, nvtxRangeId_t id) { fprintf(stderr, "end %s #%d\n", domain, (int)id); }

static nvtxRangeId_t start(const char *domain, Attributes range) {
    static int count;
    fprintf(stderr, "start %s %s #%d\n", domain, range->message.ascii, ++count);
    return count;
}

int InitializeInjectionNvtx2(NvtxGetExportTableFunc_t get_table) {
    const NvtxExportTableCallbacks *callbacks = get_table(NVTX_ETID_CALLBACKS);
    NvtxFunctionTable table;
    unsigned size;
    /* Nsight Compute wants every module. */
    for (int module = NVTX_CB_MODULE_CORE; module < NVTX_CB_MODULE_SIZE; module++)
        if (!callbacks->GetModuleFunctionTable(module, &table, &size)) return 0;
    callbacks->GetModuleFunctionTable(NVTX_CB_MODULE_CORE2, &table, &size);
    if (size != NVTX_CBID_CORE2_SIZE) return 0;
    *table[NVTX_CBID_CORE2_DomainCreateA] = (NvtxFunctionPointer)create;
    *table[NVTX_CBID_CORE2_DomainRangePushEx] = (NvtxFunctionPointer)push;
    *table[NVTX_CBID_CORE2_DomainRangePop] = (NvtxFunctionPointer)pop;
    *table[NVTX_CBID_CORE2_DomainMarkEx] = (NvtxFunctionPointer)mark;
    *table[NVTX_CBID_CORE2_DomainRangeStartEx] = (NvtxFunctionPointer)start;
    *table[NVTX_CBID_CORE2_DomainRangeEnd] = (NvtxFunctionPointer)end;
    return 1;
}
