/* A library whose function is slow now and then: half of that time it sleeps, and half it runs. */

#include <poll.h>
#include <time.h>

static long now_ms(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

/* Gives -1 if its sleep was interrupted. */
int work(int ms) {
    for (long end = now_ms() + ms / 2; now_ms() < end;) {}
    return poll(0, 0, ms / 2);
}
