// Requests that begin on one thread and launch on others, through kernspan.h. Request N launches N
// kernels, with a grid of N.

#include <kernspan.h>

#include <thread>
#include <vector>

static kernspan_domain PHASES = KERNSPAN_DOMAIN("demo::phases");
static kernspan_domain OPS = KERNSPAN_DOMAIN("demo::op");

__global__ void empty() {}

int main() {
    kernspan::Session session;
    std::vector<std::thread> workers;
    for (int number = 1; number <= 8; number++) {
        kernspan::Span request(PHASES, "request", {{"number", number}});
        workers.emplace_back([number, request = std::move(request)] {
            kernspan::Entered entered(request);
            for (int launch = 0; launch < number; launch++) {
                kernspan::Task op(OPS, "op");
                empty<<<number, 1, 0, cudaStreamPerThread>>>();
            }
        });
    }
    for (auto &worker : workers) worker.join();
    return cudaDeviceSynchronize();
}
