/* CUDA, NVTX and OpenCL find a tool with dlopen, which cannot open an executable. This library can be
 * opened, and passes their calls on. */

int (*kernspan_cuda_target)(void);
int (*kernspan_nvtx_target)(void *get_export_table);
int (*kernspan_nvtx_extension_target)(void *module);
int (*kernspan_layer_info_target)(unsigned key, unsigned long room, void *value, void *size);
int (*kernspan_init_layer_target)(unsigned count, void *below, void *our_count, void *our_table);
int (*kernspan_deinit_layer_target)(void);

int InitializeInjection(void) { return kernspan_cuda_target ? kernspan_cuda_target() : 1; }

int InitializeInjectionNvtx2(void *get_export_table) {
    return kernspan_nvtx_target ? kernspan_nvtx_target(get_export_table) : 0;
}

int InitializeInjectionNvtxExtension(void *module) {
    return kernspan_nvtx_extension_target ? kernspan_nvtx_extension_target(module) : 0;
}

/* Nothing names this library as a layer before the targets are set. */
int clGetLayerInfo(unsigned key, unsigned long room, void *value, void *size) {
    return kernspan_layer_info_target(key, room, value, size);
}

int clInitLayer(unsigned count, void *below, void *our_count, void *our_table) {
    return kernspan_init_layer_target(count, below, our_count, our_table);
}

int clInitLayerWithProperties(unsigned count, void *below, void *our_count, void *our_table,
                              void *properties) {
    (void)properties;
    return kernspan_init_layer_target(count, below, our_count, our_table);
}

int clDeinitLayer(void) { return kernspan_deinit_layer_target(); }
