/* A request that comes with a traceparent, and moves to a worker thread.
 *
 *     export PKG_CONFIG_PATH="$(kernspan install-c ~/.local)"
 *     cc worker.c -pthread $(pkg-config --cflags --libs kernspan) -o worker
 *     kernspan run -o trace.html -- ./worker [TRACEPARENT] */

#include <kernspan.h>
#include <pthread.h>
#include <stdio.h>

static kernspan_domain PHASES = KERNSPAN_DOMAIN("worker::phases");
static kernspan_domain OPS = KERNSPAN_DOMAIN("worker::op::cpu");

enum { WIDTH = 256, LAYERS = 2 };

typedef struct {
    kernspan_marker span;
    float values[WIDTH];
} Request;

/* A kernel launched in here would become the child of "matmul". */
static void matmul(float *values, int layer) {
    kernspan_marker op;
    kernspan_begin(&op, KERNSPAN_TASK, &OPS, "matmul", NULL);
    kernspan_field fields[] = {kernspan_int("layer", layer), kernspan_int("width", WIDTH)};
    kernspan_record(&op, fields, 2);
    for (int row = 0; row < WIDTH; row++)
        for (int column = 0; column < WIDTH; column++)
            values[row] += values[column] / (float)(WIDTH * (1 + row + column));
    kernspan_end(&op);
}

static void *infer(void *argument) {
    Request *request = argument;
    kernspan_marker entered, inference;
    kernspan_enter(&entered, &request->span);
    kernspan_begin(&inference, KERNSPAN_TASK, &PHASES, KERNSPAN_NAME_INFERENCE, NULL);
    for (int layer = 0; layer < LAYERS; layer++) matmul(request->values, layer);
    kernspan_end(&inference);
    kernspan_end(&entered);
    return NULL;
}

int main(int argc, char **argv) {
    Request request = {.values = {1}};
    /* With no header, or a bad one, the request starts a trace of its own. */
    kernspan_context caller = kernspan_parse_traceparent(argc > 1 ? argv[1] : NULL, SIZE_MAX);
    kernspan_begin(&request.span, KERNSPAN_SPAN, &PHASES, "request", &caller);

    pthread_t worker;
    int failed = pthread_create(&worker, NULL, infer, &request) || pthread_join(worker, NULL);
    if (failed) kernspan_fail(&request.span, "no worker thread");

    char header[KERNSPAN_TRACEPARENT_SIZE];
    if (kernspan_format_traceparent(kernspan_context_of(&request.span), header))
        printf("traceparent=%s\n", header);
    printf("result=%.3f\n", request.values[0]);
    kernspan_end(&request.span);
    return failed;
}
