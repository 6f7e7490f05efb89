/* A library with its own copy of ittnotify, as OpenVINO and oneDNN have. */

#include <ittnotify.h>
#include <stdint.h>

static __itt_string_handle *text(const char *name) { return __itt_string_handle_create(name); }

void nested(void (*callback)(void)) {
    /* On the first call these are made before the collector is loaded, so it never hears of them. */
    __itt_domain *domain = __itt_domain_create("lib::op");
    __itt_string_handle *outer = text("library task");
    __itt_task_begin(domain, __itt_null, __itt_null, outer);
    callback();
    __itt_task_end(domain);
}

void metadata(void (*callback)(void)) {
    __itt_domain *domain = __itt_domain_create("lib::phases");
    __itt_id id = __itt_id_make(&id, 7);
    uint64_t inference = 42;
    int16_t shape[] = {1, -2, 3};
    float scale = 0.5f;
    __itt_region_begin(domain, id, __itt_null, text("region"));
    __itt_task_begin(domain, __itt_null, __itt_null, text("task \xff"));
    __itt_metadata_add(domain, id, text("InferenceID"), __itt_metadata_u64, 1, &inference);
    __itt_metadata_add(domain, __itt_null, text("shape"), __itt_metadata_s16, 3, shape);
    __itt_metadata_add_with_scope(domain, __itt_scope_task, text("scale"), __itt_metadata_float, 1, &scale);
    __itt_metadata_str_add(domain, __itt_null, text("cut"), "abcdef", 3);
    __itt_metadata_str_add(domain, __itt_null, text("whole"), "abcdef", 0);
    /* The region ends first, and the task keeps its own end. */
    __itt_region_end(domain, id);
    callback();
    __itt_task_end(domain);
}

void lists(void (*callback)(void)) {
    __itt_domain *domain = __itt_domain_create("lib::op");
    uint32_t ids[2000];
    for (uint32_t index = 0; index < 2000; index++) ids[index] = index;
    __itt_task_begin(domain, __itt_null, __itt_null, text("lists"));
    __itt_metadata_add(domain, __itt_null, text("whole"), __itt_metadata_u32, 512, ids);
    __itt_metadata_add(domain, __itt_null, text("cut"), __itt_metadata_u32, 2000, ids);
    __itt_task_end(domain);
    callback();
}

void misuse(void (*callback)(void)) {
    __itt_domain *domain = __itt_domain_create("lib::op");
    __itt_task_end(domain);
    __itt_region_end(domain, __itt_id_make(&domain, 1));
    __itt_metadata_str_add(domain, __itt_null, text("no task"), "x", 1);
    __itt_task_begin(domain, __itt_null, __itt_null, NULL);
    __itt_metadata_add(domain, __itt_null, NULL, __itt_metadata_u64, 1, NULL);
    __itt_metadata_str_add(domain, __itt_null, NULL, NULL, 5);
    __itt_task_end(domain);
    callback();
}
