/* A library that knows only Intel's ITT. */

#include <ittnotify.h>

void annotate(void) {
    __itt_domain *domain = __itt_domain_create("release::itt");
    __itt_task_begin(domain, __itt_null, __itt_null, __itt_string_handle_create("itt task"));
    __itt_task_end(domain);
}
