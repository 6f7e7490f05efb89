/* Prints the ITT calls that Intel's reference collector does not log. */

#define INTEL_NO_MACRO_BODY
#define INTEL_ITTNOTIFY_API_PRIVATE
#include <ittnotify.h>
#include <ittnotify_config.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static __itt_domain *domain_create(const char *name) {
    __itt_domain *domain = calloc(1, sizeof *domain);
    domain->flags = strcmp(name, "switched::off") != 0;
    domain->nameA = strdup(name);
    return domain;
}

static __itt_string_handle *string_handle_create(const char *name) {
    __itt_string_handle *handle = calloc(1, sizeof *handle);
    handle->strA = strdup(name);
    return handle;
}

/* Numbers ids in order of first sight. */
static int number(__itt_id id) {
    static __itt_id seen[64];
    static int count;
    for (int index = 0; index < count; index++)
        if (memcmp(&seen[index], &id, sizeof id) == 0) return index;
    seen[count] = id;
    return count++;
}

static void task_begin(__itt_domain *domain, __itt_id id, __itt_id parent, __itt_string_handle *name) {
    fprintf(stderr, "begin #%d %s %s\n", number(id), domain->nameA, name->strA);
}

static void task_end(__itt_domain *domain) { fprintf(stderr, "end %s\n", domain->nameA); }

static void task_begin_overlapped(__itt_domain *domain, __itt_id id, __itt_id parent, __itt_string_handle *name) {
    fprintf(stderr, "begin overlapped #%d %s %s\n", number(id), domain->nameA, name->strA);
}

static void task_end_overlapped(__itt_domain *domain, __itt_id id) {
    fprintf(stderr, "end overlapped #%d\n", number(id));
}

static void metadata_str_add(__itt_domain *domain, __itt_id id, __itt_string_handle *key, const char *text, size_t length) {
    fprintf(stderr, "text #%d %s=%s (%zu)\n", number(id), key->strA, text, length);
}

static void marker(__itt_domain *domain, __itt_id id, __itt_string_handle *name, __itt_scope scope) {
    fprintf(stderr, "marker %s %s\n", domain->nameA, name->strA);
}

static void thread_set_name(const char *name) { fprintf(stderr, "thread %s\n", name); }

static void pause(void) { puts("pause"), fflush(stdout); }
static void resume(void) { puts("resume"), fflush(stdout); }

void __itt_api_init(__itt_global *global, __itt_group_id groups) {
    for (__itt_api_info *slot = global->api_list_ptr; slot->name; slot++) {
        *slot->func_ptr = slot->null_func;
#define FILL(function) if (strcmp(slot->name, "__itt_" #function) == 0) *slot->func_ptr = function
        FILL(domain_create);
        FILL(string_handle_create);
        FILL(task_begin);
        FILL(task_end);
        FILL(task_begin_overlapped);
        FILL(task_end_overlapped);
        FILL(metadata_str_add);
        FILL(marker);
        FILL(pause);
        FILL(resume);
        FILL(thread_set_name);
    }
}
