// CUDA programs that know nothing of kernspan. The first argument picks one.

#include <nvtx3/nvToolsExt.h>
#include <sched.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <ctime>
#include <functional>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#define CHECK(call)                                                     \
    if (cudaError_t error = (call)) {                                   \
        fprintf(stderr, "%s: %s\n", #call, cudaGetErrorString(error)); \
        _exit(1);                                                       \
    }

namespace demo {

template <int Factor> __global__ void scale(float *values) {
    __shared__ float staged[64];
    staged[threadIdx.x] = values[threadIdx.x];
    __syncthreads();
    values[threadIdx.x] = Factor * staged[63 - threadIdx.x];
}

__device__ void pass_time(unsigned long long nanoseconds) {
    unsigned long long start, now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(start));
    do asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    while (now - start < nanoseconds);
}

__global__ void spin(unsigned long long nanoseconds) { pass_time(nanoseconds); }

__global__ void hog(volatile int *started, unsigned long long nanoseconds) {
    if (threadIdx.x == 0) {
        started[blockIdx.x] = 1;
        __threadfence_system();
    }
    pass_time(nanoseconds);
}

__global__ void bystander(unsigned long long nanoseconds) { pass_time(nanoseconds); }

__global__ void empty() {}

}  // namespace demo

static unsigned long long now_ns() {
    timespec time;
    clock_gettime(CLOCK_MONOTONIC_RAW, &time);
    return time.tv_sec * 1000000000ull + time.tv_nsec;
}

// Prints the range's times, which a recording of CUPTI's buffers is replayed against.
static void range(const char *name, const std::function<void()> &body) {
    nvtxRangePushA(name);
    unsigned long long start = now_ns();
    body();
    printf("range %llu %llu %s\n", start, now_ns(), name);
    nvtxRangePop();
}

static cudaStream_t new_stream() {
    cudaStream_t stream;
    CHECK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    return stream;
}

static cudaGraphExec_t capture(cudaStream_t stream, int kernels) {
    cudaGraph_t graph;
    cudaGraphExec_t executable;
    CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    for (int index = 0; index < kernels; index++) demo::spin<<<1, 1, 0, stream>>>(10000);
    CHECK(cudaStreamEndCapture(stream, &graph));
    CHECK(cudaGraphInstantiate(&executable, graph, 0));
    return executable;
}

static void mixed() {
    cudaStream_t first = new_stream(), second = new_stream();
    float host[64] = {1}, *a, *b;
    CHECK(cudaMalloc(&a, sizeof host));
    CHECK(cudaMalloc(&b, sizeof host));
    cudaGraphExec_t graph;
    range("upload", [&] {
        CHECK(cudaMemsetAsync(b, 0, sizeof host, first));
        CHECK(cudaMemcpyAsync(a, host, sizeof host, cudaMemcpyHostToDevice, first));
    });
    range("compute", [&] {
        demo::scale<3><<<dim3(1, 1, 1), 64, 128, first>>>(a);
        CHECK(cudaMemcpyAsync(b, a, sizeof host, cudaMemcpyDeviceToDevice, first));
    });
    std::thread(range, "other thread", [&] {
        demo::empty<<<dim3(2, 3, 4), dim3(5, 6, 7), 0, second>>>();
        CHECK(cudaStreamSynchronize(second));
    }).join();
    range("capture", [&] { graph = capture(first, 3); });
    range("replay A", [&] { CHECK(cudaGraphLaunch(graph, first)); });
    range("replay B", [&] { CHECK(cudaGraphLaunch(graph, first)); });
    range("download", [&] {
        CHECK(cudaMemcpyAsync(host, b, sizeof host, cudaMemcpyDeviceToHost, first));
        CHECK(cudaDeviceSynchronize());
    });
    if (host[63] != 3) _exit(2);
}

// Calls that look like launches, and give the device nothing to do.
static void no_work() {
    cudaStream_t stream = new_stream(), side = new_stream(), other = new_stream();
    static float host[64], twin[64];
    float *device;
    CHECK(cudaMalloc(&device, sizeof host));
    cudaEvent_t forked, joined;
    CHECK(cudaEventCreateWithFlags(&forked, cudaEventDisableTiming));
    CHECK(cudaEventCreateWithFlags(&joined, cudaEventDisableTiming));
    cudaHostFn_t nothing = [](void *) {};
    cudaGraph_t graph;
    cudaGraphExec_t executable;
    auto record = [&](const std::function<void()> &launches) {
        CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeRelaxed));
        launches();
        CHECK(cudaStreamEndCapture(stream, &graph));
    };
    auto replay = [&] {
        CHECK(cudaGraphInstantiate(&executable, graph, 0));
        CHECK(cudaGraphLaunch(executable, stream));
        CHECK(cudaStreamSynchronize(stream));
    };
    auto on_two_threads = [&] {
        demo::empty<<<1, 1, 0, stream>>>();
        CHECK(cudaEventRecord(forked, stream));
        std::thread([&] {
            // This one runs, in the midst of the capture.
            demo::spin<<<1, 1, 0, other>>>(1000);
            CHECK(cudaStreamSynchronize(other));
            CHECK(cudaStreamWaitEvent(side, forked));
            CHECK(cudaMemsetAsync(device, 0, sizeof host, side));
            demo::empty<<<1, 1, 0, side>>>();
            CHECK(cudaEventRecord(joined, side));
        }).join();
        CHECK(cudaStreamWaitEvent(stream, joined));
        CHECK(cudaLaunchHostFunc(stream, nothing, nullptr));
    };

    range("host function", [&] { CHECK(cudaLaunchHostFunc(stream, nothing, nullptr)); });
    range("empty copies", [&] {
        CHECK(cudaMemcpyAsync(device, host, 0, cudaMemcpyHostToDevice, stream));
        CHECK(cudaMemcpy2DAsync(device, 16, host, 16, 0, 0, cudaMemcpyHostToDevice, stream));
        CHECK(cudaMemsetAsync(device, 0, 0, stream));
        CHECK(cudaMemset(device, 0, 0));
    });
    range("copies in place", [&] {
        CHECK(cudaMemcpyAsync(twin, host, sizeof host, cudaMemcpyHostToHost, stream));
        CHECK(cudaMemcpyAsync(device, device, sizeof host, cudaMemcpyDeviceToDevice, stream));
    });
    range("failures", [&] {
        demo::empty<<<1, 4096, 0, stream>>>();
        if (cudaGetLastError() == cudaSuccess) _exit(2);
        if (cudaMemsetAsync(nullptr, 0, 4, stream) == cudaSuccess) _exit(2);
        cudaGetLastError();
    });
    range("graph of a host function", [&] {
        record([&] { CHECK(cudaLaunchHostFunc(stream, nothing, nullptr)); });
        replay();
    });
    range("empty graph", [&] { record([] {}), replay(); });
    range("discarded capture", [&] { record([&] { demo::empty<<<1, 1, 0, stream>>>(); }); });
    range("broken capture", [&] {
        CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
        demo::empty<<<1, 1, 0, stream>>>();
        cudaStreamSynchronize(stream);
        demo::empty<<<1, 1, 0, stream>>>();
        if (cudaStreamEndCapture(stream, &graph) == cudaSuccess) _exit(2);
        cudaGetLastError();
    });
    range("capture", [&] { record(on_two_threads); });
    range("replay", replay);
}

// A forked child exits normally, and then the parent does so with a kernel still running.
static void rough_exit() {
    range("before fork", [] { demo::empty<<<1, 1>>>(); });
    CHECK(cudaDeviceSynchronize());
    fflush(stdout);
    if (fork() == 0) {
        range("in child", [] {});
        exit(0);
    }
    wait(nullptr);
    range("in flight", [] { demo::spin<<<1, 1>>>(500000000); });
    exit(7);
}

// Times one batch for each line of input, so that processes can take turns on one core.
static void serve(int count, const std::function<void()> &launch) {
    CHECK(cudaDeviceSynchronize());
    cpu_set_t core;
    CPU_ZERO(&core);
    CPU_SET(sysconf(_SC_NPROCESSORS_ONLN) / 2, &core);
    sched_setaffinity(0, sizeof core, &core);
    while (getchar() != EOF) {
        unsigned long long start = now_ns();
        for (int index = 0; index < count; index++) launch();
        CHECK(cudaDeviceSynchronize());
        printf("%f\n", double(now_ns() - start) / count);
        fflush(stdout);
    }
}

// Clients share one stream. Each uploads, replays the graph, downloads, and waits for its own answer.
static void graph_server(int clients) {
    const int REQUESTS = 60;
    cudaStream_t stream = new_stream();
    cudaGraphExec_t graph = capture(stream, 300);
    float *host, *device;
    CHECK(cudaMallocHost(&host, 4096));
    CHECK(cudaMalloc(&device, 4096));
    std::mutex turn;
    auto client = [&] {
        cudaEvent_t answered;
        CHECK(cudaEventCreateWithFlags(&answered, cudaEventDisableTiming));
        for (int index = 0; index < REQUESTS / clients; index++) {
            nvtxRangePushA("request");
            turn.lock();
            CHECK(cudaMemcpyAsync(device, host, 4096, cudaMemcpyHostToDevice, stream));
            CHECK(cudaGraphLaunch(graph, stream));
            CHECK(cudaMemcpyAsync(host, device, 4096, cudaMemcpyDeviceToHost, stream));
            CHECK(cudaEventRecord(answered, stream));
            turn.unlock();
            CHECK(cudaEventSynchronize(answered));
            nvtxRangePop();
        }
        CHECK(cudaEventDestroy(answered));
    };
    while (getchar() != EOF) {
        unsigned long long start = now_ns();
        std::vector<std::thread> threads;
        for (int index = 0; index < clients; index++) threads.emplace_back(client);
        for (auto &thread : threads) thread.join();
        printf("%f\n", double(now_ns() - start) / REQUESTS);
        fflush(stdout);
    }
}

// For each line of input, instantiates one more graph, and replays all in a range of that name.
static void growing_graphs() {
    // A pause then takes hold between CUDA's start and its first context.
    int devices;
    CHECK(cudaGetDeviceCount(&devices));
    usleep(500000);
    cudaStream_t stream = new_stream();
    std::vector<cudaGraphExec_t> graphs;
    for (char name[32]; scanf("%31s", name) == 1; fflush(stdout)) {
        graphs.push_back(capture(stream, 3));
        range(name, [&] {
            demo::empty<<<1, 1, 0, stream>>>();
            for (auto graph : graphs) CHECK(cudaGraphLaunch(graph, stream));
            CHECK(cudaStreamSynchronize(stream));
        });
    }
}

static void soak(int seconds) {
    unsigned long long end = now_ns() + seconds * 1000000000ull;
    auto launch_until_end = [end] {
        cudaStream_t stream = new_stream();
        while (now_ns() < end) {
            nvtxRangePushA("launch");
            demo::empty<<<1, 1, 0, stream>>>();
            nvtxRangePop();
        }
        CHECK(cudaStreamSynchronize(stream));
    };
    printf("%d\n", getpid());
    fflush(stdout);
    std::vector<std::thread> threads;
    for (int index = 0; index < 4; index++) threads.emplace_back(launch_until_end);
    for (auto &thread : threads) thread.join();
}

// Request 30 of 40 has to wait for 50 ms of another thread's work, in another stream.
//
// Streams run side by side unless something makes them wait. With "event" the request's stream waits
// for an event. Otherwise the other kernel holds all the threads that the SMs have room for, so no
// block of the request can start; with "graph" the request's kernels are a graph.
static void delayed(const std::string &how) {
    cudaStream_t own = new_stream(), other = new_stream();
    cudaEvent_t indexed;
    CHECK(cudaEventCreateWithFlags(&indexed, cudaEventDisableTiming));
    const int threads = 256;
    int processors, blocks_each, *started;
    CHECK(cudaDeviceGetAttribute(&processors, cudaDevAttrMultiProcessorCount, 0));
    CHECK(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&blocks_each, demo::hog, threads, 0));
    const int blocks = how == "event" ? 1 : processors * blocks_each;
    CHECK(cudaHostAlloc(&started, blocks * sizeof(int), cudaHostAllocMapped));
    cudaGraphExec_t graph = capture(own, 100);

    auto index = [&] {
        range("indexing", [&] {
            for (int block = 0; block < blocks; block++) started[block] = 0;
            demo::hog<<<blocks, threads, 0, other>>>(started, 50000000);
            CHECK(cudaGetLastError());
            CHECK(cudaEventRecord(indexed, other));
            // The request must come after every block has its place.
            for (int block = 0; block < blocks;) block += ((volatile int *)started)[block];
        });
    };
    // These load the kernel, and use up the first few of their name, which are kept whole.
    for (int round = 0; round < 8; round++) {
        index();
        CHECK(cudaStreamSynchronize(other));
    }
    for (int number = 0; number < 40; number++) {
        if (number == 30) std::thread(index).join();
        range("request", [&] {
            if (how == "event") CHECK(cudaStreamWaitEvent(own, indexed));
            if (how == "graph") {
                CHECK(cudaGraphLaunch(graph, own));
            } else {
                for (int layer = 0; layer < 10; layer++) demo::spin<<<1, threads, 0, own>>>(100000);
            }
            CHECK(cudaStreamSynchronize(own));
        });
    }
    CHECK(cudaDeviceSynchronize());
}

// The last request's first kernel is slow. A bystander always ends between that kernel and the wait for it.
static void events(int requests) {
    cudaStream_t first = new_stream(), second = new_stream(), third = new_stream();
    cudaEvent_t produced, consumed;
    CHECK(cudaEventCreateWithFlags(&produced, cudaEventDisableTiming));
    CHECK(cudaEventCreateWithFlags(&consumed, cudaEventDisableTiming | cudaEventBlockingSync));
    for (int number = 1; number <= requests; number++) {
        range("request", [&] {
            unsigned long long length = number == requests ? 10000000 : 1000000;
            demo::spin<<<1, 1, 0, first>>>(length);
            demo::bystander<<<1, 1, 0, third>>>(length + 5000);
            CHECK(cudaEventRecord(produced, first));
            CHECK(cudaStreamWaitEvent(second, produced));
            demo::empty<<<1, 1, 0, second>>>();
            CHECK(cudaEventRecord(consumed, second));
            CHECK(cudaEventSynchronize(consumed));
            CHECK(cudaStreamQuery(second));
        });
    }
    range("end", [&] { CHECK(cudaDeviceSynchronize()); });
}

int main(int count, char **arguments) {
    std::string name = count > 1 ? arguments[1] : "";
    if (name == "mixed") {
        mixed();
    } else if (name == "no-work") {
        no_work();
    } else if (name == "rough-exit") {
        rough_exit();
    } else if (name == "launches") {
        cudaStream_t stream = new_stream();
        serve(20000, [=] { demo::empty<<<1, 1, 0, stream>>>(); });
    } else if (name == "replays" || name == "awaited-replays") {
        cudaStream_t stream = new_stream();
        cudaGraphExec_t graph = capture(stream, 300);
        serve(20, [=] {
            CHECK(cudaGraphLaunch(graph, stream));
            if (name != "replays") CHECK(cudaStreamSynchronize(stream));
        });
    } else if (name == "graph-server" && count > 2) {
        graph_server(atoi(arguments[2]));
    } else if (name == "growing-graphs") {
        growing_graphs();
    } else if (name == "delayed" && count > 2) {
        delayed(arguments[2]);
    } else if (name == "events" && count > 2) {
        events(atoi(arguments[2]));
    } else if (name == "soak" && count > 2) {
        soak(atoi(arguments[2]));
    } else {
        return 64;
    }
}
