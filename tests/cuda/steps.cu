// A server whose steps are timed through kernspan.h, for --gpu steps and auto. Each thread checks its
// answers. It takes orders on its input, and answers each with a line.

#include <cuda.h>
#include <kernspan.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdio>
#include <functional>
#include <iostream>
#include <string>
#include <thread>
#include <vector>

#define CHECK(call)                                          \
    if (int error = (call)) {                                \
        fprintf(stderr, "%s gave %d\n", #call, error);       \
        _exit(1);                                            \
    }

static kernspan_domain PHASES = KERNSPAN_DOMAIN("demo::phases");
static kernspan_domain OPS = KERNSPAN_DOMAIN("demo::op");

namespace demo {

__device__ long long lookup_cycles = 200000;

__device__ void pass(long long cycles) {
    for (long long start = clock64(); clock64() - start < cycles;) {}
}

__global__ void layer(unsigned *count) { pass(20000), ++*count; }
__global__ void lookup(unsigned *count) { pass(lookup_cycles), ++*count; }
__global__ void add(unsigned *count) { ++*count; }

}  // namespace demo

// A stream, and a number on the device to which each of its kernels adds one.
struct Lane {
    cudaStream_t stream;
    unsigned *count, expected = 0;

    Lane() {
        CHECK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
        CHECK(cudaMalloc(&count, sizeof *count));
        CHECK(cudaMemsetAsync(count, 0, sizeof *count, stream));
    }

    cudaGraphExec_t capture(int kernels, cudaStreamCaptureMode mode, int pause_us = 0) {
        cudaGraph_t graph;
        cudaGraphExec_t instance;
        CHECK(cudaStreamBeginCapture(stream, mode));
        {
            kernspan::Task captured(OPS, "captured");
            captured.on_cuda_stream(stream);
            demo::lookup<<<1, 1, 0, stream>>>(count);
        }
        for (int index = 1; index < kernels; index++) {
            demo::layer<<<1, 1, 0, stream>>>(count);
            if (pause_us) usleep(pause_us);
        }
        CHECK(cudaStreamEndCapture(stream, &graph));
        size_t nodes;
        CHECK(cudaGraphGetNodes(graph, nullptr, &nodes));
        CHECK(nodes != kernels);
        CHECK(cudaGraphInstantiate(&instance, graph));
        CHECK(cudaGraphDestroy(graph));
        return instance;
    }

    void check(unsigned added) {
        unsigned found;
        CHECK(cudaMemcpyAsync(&found, count, sizeof found, cudaMemcpyDeviceToHost, stream));
        CHECK(cudaStreamSynchronize(stream));
        CHECK(found != (expected += added));
    }
};

// Returns its microseconds.
static double request(Lane &lane, cudaGraphExec_t graph) {
    auto start = std::chrono::steady_clock::now();
    kernspan::Task request(PHASES, "request");
    for (int step = 0; step < 2; step++) {
        kernspan::Task forward(OPS, step ? "queued" : "forward");
        forward.on_cuda_stream(lane.stream);
        CHECK(cudaGraphLaunch(graph, lane.stream));
    }
    lane.check(600);
    return std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count();
}

static void launch_freely(Lane &lane) {
    for (int index = 0; index < 20; index++) demo::add<<<1, 1, 0, lane.stream>>>(lane.count);
    lane.check(20);
    usleep(200);
}

static void launch_now_and_then(Lane &lane) {
    usleep(rand() % 40000);
    kernspan::Task task(OPS, "rare");
    task.on_cuda_stream(lane.stream);
    launch_freely(lane);
}

static void make_graphs(Lane &lane) {
    cudaGraphExec_t graph = lane.capture(20, cudaStreamCaptureModeThreadLocal, 300);
    CHECK(cudaGraphLaunch(graph, lane.stream));
    lane.check(20);
    CHECK(cudaGraphExecDestroy(graph));
}

// Its contexts go while their steps are still to be read, and it captures in the strictest mode.
static void destroy_contexts() {
    for (int round = 0; round < 4; round++) {
        CUcontext own;
        if (round % 2) CHECK(cuCtxCreate(&own, nullptr, 0, 0));
        Lane lane;
        cudaGraphExec_t graph = lane.capture(300, cudaStreamCaptureModeGlobal);
        request(lane, graph);
        lane.capture(300, cudaStreamCaptureModeGlobal, 1000);
        request(lane, graph);
        CHECK(round % 2 ? int(cuCtxDestroy(own)) : int(cudaDeviceReset()));
        usleep(250000);
    }
}

int main(int count, char **) {
    if (count > 1) return destroy_contexts(), 0;
    Lane lane;
    cudaGraphExec_t graph = lane.capture(300, cudaStreamCaptureModeGlobal);
    std::atomic<bool> is_loaded{false};
    std::vector<std::thread> threads;
    auto repeat = [&](std::function<void()> work) {
        threads.emplace_back([&, work] {
            while (is_loaded) work();
        });
    };
    std::vector<Lane> others(4);
    for (std::string order; std::getline(std::cin, order);) {
        double answer = getpid();
        if (order == "serve") {
            is_loaded = true;
            repeat([&] { request(lane, graph); });
        } else if (order == "crowd") {
            void (*works[])(Lane &) = {launch_freely, launch_freely, launch_now_and_then, make_graphs};
            for (int index = 0; index < 4; index++) repeat([&others, index, work = works[index]] { work(others[index]); });
        } else if (order == "slow down") {
            long long cycles = 6000000;
            std::thread([&] { CHECK(cudaMemcpyToSymbol(demo::lookup_cycles, &cycles, sizeof cycles)); }).join();
        } else if (order == "rest") {
            is_loaded = false;
            for (; !threads.empty(); threads.pop_back()) threads.back().join();
        } else {
            std::vector<double> times(9);
            std::generate(times.begin(), times.end(), [&] { return request(lane, graph); });
            std::sort(times.begin(), times.end());
            answer = times[4];
        }
        printf("%f\n", answer), fflush(stdout);
    }
}
