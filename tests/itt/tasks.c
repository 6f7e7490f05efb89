/* Prints the nanoseconds of a begin and an end through ittnotify, inside a task and outermost, and
 * of two clock reads. Each is the median of paced batches, so that the engine keeps up. */

#include <ittnotify.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>
#include <x86intrin.h>

enum { BATCHES = 101, TASKS = 10000 };

static double now_ns(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1e9 + time.tv_nsec;
}

static int by_size(const void *a, const void *b) {
    return (*(double *)a > *(double *)b) - (*(double *)a < *(double *)b);
}

#define PRINT_MEDIAN(work)                                   \
    do {                                                     \
        double each[BATCHES];                                \
        for (int batch = 0; batch < BATCHES; batch++) {      \
            double start = now_ns();                         \
            for (int task = 0; task < TASKS; task++) { work; } \
            each[batch] = (now_ns() - start) / TASKS;        \
            usleep(5000);                                    \
        }                                                    \
        qsort(each, BATCHES, sizeof *each, by_size);         \
        printf("%f\n", each[BATCHES / 2]);                   \
    } while (0)

int main(void) {
    __itt_domain *domain = __itt_domain_create("bench::op");
    __itt_string_handle *name = __itt_string_handle_create("task");
    __itt_task_begin(domain, __itt_null, __itt_null, name);
    PRINT_MEDIAN(__itt_task_begin(domain, __itt_null, __itt_null, name); __itt_task_end(domain));
    __itt_task_end(domain);
    PRINT_MEDIAN(__itt_task_begin(domain, __itt_null, __itt_null, name); __itt_task_end(domain));
    PRINT_MEDIAN(__rdtsc(); __rdtsc());
}
