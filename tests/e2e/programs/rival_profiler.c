/* A profiler that is linked to CUPTI, as PyTorch's is. It gives what state it found CUPTI in. */

int cuptiSubscribe(void **subscriber, void *callback, void *user);
int is_untouched(void);

int start_profiling(void) {
    void *subscriber;
    return cuptiSubscribe(&subscriber, 0, 0) == 0 && is_untouched();
}
