/* Variadic ITT calls with more integers and more floats than there are registers. */

#include <ittnotify.h>

#define text __itt_string_handle_create
#define FORMAT "%s %d %d %d %d %d %d %d %g %g %g %g %g %g %g %g %g"
#define VALUES "a", 1, 2, 3, 4, 5, 6, 7, .1, .2, .3, .4, .5, .6, .7, .8, .9

int main(void) {
    __itt_domain *domain = __itt_domain_create("lib::op");
    __itt_id id = __itt_id_make(domain, 1);
    __itt_task_begin(domain, __itt_null, __itt_null, text("nested"));
    __itt_formatted_metadata_add(domain, text("%s"), "as it is");
    __itt_formatted_metadata_add(domain, text(FORMAT), VALUES);
    __itt_task_end(domain);
    __itt_task_begin_overlapped(domain, id, __itt_null, text("overlapped"));
    __itt_formatted_metadata_add_overlapped(domain, id, text("%s"), "as it is");
    __itt_formatted_metadata_add_overlapped(domain, id, text(FORMAT), VALUES);
    __itt_task_end_overlapped(domain, id);
    return 0;
}
