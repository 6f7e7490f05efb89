/* Preloaded, it gives one process a wall clock that can be stepped. */

#define _GNU_SOURCE
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static _Atomic long offset, readings;

int clock_gettime(clockid_t clock, struct timespec *time) {
    int result = syscall(SYS_clock_gettime, clock, time);
    if (clock == CLOCK_REALTIME) time->tv_sec += offset, readings++;
    return result;
}

/* Returns once other threads have read the new time often enough. */
void step_clock(long seconds) {
    offset += seconds;
    for (long enough = readings + 20; readings < enough;) usleep(1000);
}
