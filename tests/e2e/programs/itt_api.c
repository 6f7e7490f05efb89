/* The parts of ITT beyond nested tasks. It is built into one library with itt_library.c. */

#include <ittnotify.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <unistd.h>

#define text __itt_string_handle_create
#define DOMAIN __itt_domain_create("lib::op")

static __itt_id id(int number) { return __itt_id_make(&id, number); }

static void begin(const char *name) { __itt_task_begin(DOMAIN, __itt_null, __itt_null, text(name)); }

static void task(const char *name) {
    begin(name);
    __itt_task_end(DOMAIN);
}

static void on_another_thread(void *(*work)(void *)) {
    pthread_t thread;
    pthread_create(&thread, NULL, work, NULL);
    pthread_join(thread, NULL);
}

static void *finish_overlapped(void *unused) {
    __itt_thread_set_name("helper");
    __itt_task_begin(DOMAIN, __itt_null, id(1), text("child of a"));
    task("grandchild");
    __itt_task_end(DOMAIN);
    __itt_metadata_str_add(DOMAIN, id(1), text("ended by"), "helper", 0);
    __itt_task_end_overlapped(DOMAIN, id(1));
    return NULL;
}

void overlapped(void (*callback)(void)) {
    __itt_task_begin_overlapped(DOMAIN, id(1), __itt_null, text("a"));
    __itt_task_begin_overlapped(DOMAIN, id(2), __itt_null, text("b"));
    on_another_thread(finish_overlapped);
    __itt_task_begin_overlapped(DOMAIN, id(2), __itt_null, text("b again"));
    __itt_formatted_metadata_add_overlapped(DOMAIN, id(2), text("try %d"), 2);
    __itt_task_end_overlapped(DOMAIN, id(2));
    callback();
    __itt_task_end_overlapped(DOMAIN, id(2));
}

static void *use_ids(void *unused) {
    __itt_task_begin(DOMAIN, __itt_null, id(1), text("child"));
    __itt_task_end(DOMAIN);
    __itt_task_begin(DOMAIN, __itt_null, id(2), text("member"));
    __itt_task_end(DOMAIN);
    begin("follower");
    __itt_relation_add_to_current(DOMAIN, __itt_relation_is_dependent_on, id(1));
    __itt_task_end(DOMAIN);
    __itt_id_destroy(DOMAIN, id(1));
    __itt_task_begin(DOMAIN, __itt_null, id(1), text("too late"));
    __itt_task_end(DOMAIN);
    return NULL;
}

void parents(void (*callback)(void)) {
    __itt_id_create(DOMAIN, id(1));
    __itt_task_begin(DOMAIN, id(1), __itt_null, text("parent"));
    __itt_task_group(DOMAIN, id(2), __itt_null, text("group"));
    __itt_task_end(DOMAIN);
    on_another_thread(use_ids);
    __itt_task_begin_fn(DOMAIN, __itt_null, __itt_null, parents);
    __itt_task_end(DOMAIN);
}

static void ITTAPI microseconds(__itt_clock_info *clock, void *data) {
    clock->clock_freq = 1000000;
    clock->clock_base = 5000000;
}

void instants(void (*callback)(void)) {
    __itt_event tick = __itt_event_create("tick!", 4), load = __itt_event_create("load", 4);
    __itt_id frame = id(1);
    uint32_t number = 7;
    begin("task");
    __itt_marker(DOMAIN, __itt_null, text("marker"), __itt_scope_task);
    __itt_metadata_add_with_scope(DOMAIN, __itt_scope_global, text("version"), __itt_metadata_u32, 1, &number);
    __itt_event_start(tick);
    __itt_event_start(load);
    __itt_event_start(tick);
    __itt_event_end(load);
    __itt_frame_begin_v3(DOMAIN, NULL);
    __itt_frame_begin_v3(DOMAIN, &frame);
    __itt_frame_end_v3(DOMAIN, NULL);
    __itt_frame_end_v3(DOMAIN, &frame);
    __itt_timestamp start = __itt_get_timestamp();
    usleep(2000);
    __itt_frame_submit_v3(DOMAIN, NULL, start, __itt_get_timestamp());
    __itt_task_end(DOMAIN);

    __itt_clock_domain *clock = __itt_clock_domain_create(microseconds, NULL);
    __itt_task_begin_ex(DOMAIN, clock, 4000000, __itt_null, __itt_null, text("earlier"));
    __itt_task_end_ex(DOMAIN, clock, 4000250);
}

void every_type(void (*callback)(void)) {
#define ADD(kind, type, value) \
    __itt_metadata_add(DOMAIN, __itt_null, text(#kind), __itt_metadata_##kind, 1, &(type){value})
    begin("task");
    ADD(u64, uint64_t, UINT64_MAX);
    ADD(s64, int64_t, INT64_MIN);
    ADD(u32, uint32_t, UINT32_MAX);
    ADD(s32, int32_t, -32);
    ADD(u16, uint16_t, UINT16_MAX);
    ADD(s16, int16_t, -16);
    ADD(float, float, 0.25f);
    ADD(double, double, 1e100);
    __itt_formatted_metadata_add(DOMAIN, text("%s"), "as it is");
    /* More arguments than there are registers. */
    __itt_formatted_metadata_add(DOMAIN, text("%d %s %.1f %d %d %d %d"), 1, "two", 3.5, 4, 5, 6, 7);
    __itt_task_end(DOMAIN);
}

void counters(void (*callback)(void)) {
    /* This one is made before the collector is loaded. */
    __itt_counter queued = __itt_counter_create("queued", "lib::op");
    __itt_counter_inc(queued);
    __itt_counter_inc_delta(queued, 10);
    __itt_counter_dec(queued);
    __itt_counter_dec_delta(queued, 50);
    __itt_counter load = __itt_counter_create_typed("load", NULL, __itt_metadata_float);
    __itt_counter_set_value(load, &(float){0.5f});
    __itt_counter_inc(load);
    __itt_counter offset = __itt_counter_create_v3(DOMAIN, "offset", __itt_metadata_s64);
    __itt_counter_set_value_v3(offset, &(int64_t){-3});
    for (int index = 0; index < 250; index++) __itt_counter_inc_v3(DOMAIN, text("steps"));
}

void pauses(void (*callback)(void)) {
    begin("outer");
    begin("ends in the pause");
    __itt_pause();
    __itt_task_end(DOMAIN);
    task("paused");
    callback();
    __itt_task_begin_overlapped(DOMAIN, id(1), __itt_null, text("overlapped in the pause"));
    begin("begins in the pause");
    __itt_resume();
    __itt_metadata_str_add(DOMAIN, __itt_null, text("hidden"), "yes", 0);
    task("inside");
    __itt_task_end(DOMAIN);
    __itt_task_end_overlapped(DOMAIN, id(1));
    callback();
    __itt_task_end(DOMAIN);
    __itt_detach();
    __itt_resume();
    task("detached");
}

void leak(void (*callback)(void)) {
    __itt_region_begin(DOMAIN, id(1), __itt_null, text("leaked"));
    begin("leaked");
}

void nulls(void (*callback)(void)) {
    begin("loads the collector");
    /* Past the macros, which would catch a null domain. */
    __itt_task_begin_ptr(NULL, __itt_null, __itt_null, NULL);
    __itt_task_end_ptr(NULL);
    __itt_task_end_overlapped(DOMAIN, id(9));
    __itt_frame_end_v3(DOMAIN, NULL);
    __itt_event_start(77);
    __itt_counter_inc(NULL);
    __itt_counter_set_value(__itt_counter_create("counter", NULL), NULL);
    __itt_thread_set_name(NULL);
    __itt_formatted_metadata_add(DOMAIN, NULL, 0);
    __itt_formatted_metadata_add(DOMAIN, text("%s"), NULL);
    __itt_metadata_add(DOMAIN, __itt_null, text("key"), __itt_metadata_unknown, 1, &(int){0});
    __itt_task_end(DOMAIN);
}

void print_flags(void (*callback)(void)) {
    task("first");
    printf("flags=%d %d\n", DOMAIN->flags, __itt_domain_create("lib::op::detail")->flags);
    fflush(stdout);
}

/* The calls of OpenVINO's GPU plugin, in a pipeline of two stages. */

static void stage(int region, uint64_t inference, const char *work, const char *operator) {
    __itt_domain *stages = __itt_domain_create("ov::phases::inference");
    __itt_domain *phases = __itt_domain_create("ov::phases::gpu::inference");
    __itt_domain *operators = __itt_domain_create("ov::op::gpu");
    __itt_region_begin(stages, id(region), __itt_null, text("stage"));
    __itt_metadata_add(stages, id(region), text("InferenceID"), __itt_metadata_u64, 1, &inference);
    if (work) __itt_task_begin(phases, __itt_null, __itt_null, text(work));
    if (operator) __itt_task_begin(operators, __itt_null, __itt_null, text(operator));
    if (operator) __itt_task_end(operators);
    if (work) __itt_task_end(phases);
    __itt_region_end(stages, id(region));
}

static void *later_stages(void *unused) {
    stage(3, 2, "wait 2", NULL);
    stage(4, 1, "wait 1", NULL);
    stage(5, 1, NULL, NULL);
    stage(6, 99, NULL, NULL);
    return NULL;
}

void gpu_plugin(void (*callback)(void)) {
    __itt_domain *operators = __itt_domain_create("ov::op::gpu");
    __itt_task_begin(operators, __itt_null, __itt_null, text("constant"));
    __itt_task_end(operators);
    stage(1, 1, "infer 1", "conv");
    stage(2, 2, "infer 2", "conv");
    on_another_thread(later_stages);
}
