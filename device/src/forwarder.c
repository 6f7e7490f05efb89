/* CUDA and NVTX find a tool with dlopen, which cannot open an executable. This library can be
 * opened, and passes their calls on. */

int (*kernspan_cuda_target)(void);
int (*kernspan_nvtx_target)(void *get_export_table);

int InitializeInjection(void) { return kernspan_cuda_target ? kernspan_cuda_target() : 1; }

int InitializeInjectionNvtx2(void *get_export_table) {
    return kernspan_nvtx_target ? kernspan_nvtx_target(get_export_table) : 0;
}
