/* ITT finds its collector with dlsym, which cannot see into an executable. This library can be
 * seen, and passes the call on. */

void (*kernspan_itt_target)(void *global, unsigned groups);

void __itt_api_init(void *global, unsigned groups) { kernspan_itt_target(global, groups); }
