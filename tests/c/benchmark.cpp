// Nanoseconds for each marker of kernspan.h, beside the two clock reads that any marker needs.

#include <kernspan.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <thread>
#include <vector>
#include <x86intrin.h>

static kernspan_domain OPS = KERNSPAN_DOMAIN("bench::op");

// The median over batches of 100 requests with 100 children each. The pauses let the engine keep up.
template <class Child> static void measure(const char *label, Child child) {
    using Clock = std::chrono::steady_clock;
    std::vector<double> times;
    for (int batch = 0; batch < 101; batch++) {
        auto start = Clock::now();
        for (int request = 0; request < 100; request++) {
            kernspan::Task root(OPS, "request");
            for (int index = 0; index < 100; index++) child(index);
        }
        times.push_back(std::chrono::duration<double, std::nano>(Clock::now() - start).count() / 10'100);
        std::this_thread::sleep_for(std::chrono::milliseconds(5));
    }
    std::sort(times.begin(), times.end());
    std::printf("%-22s %5.1f ns\n", label, times[times.size() / 2]);
}

int main() {
    measure("two clock reads", [](int) { asm volatile("" : : "r"(__rdtsc()), "r"(__rdtsc())); });
    measure("C", [](int) {
        kernspan_marker op;
        kernspan_begin(&op, KERNSPAN_TASK, &OPS, "matmul", nullptr);
        kernspan_end(&op);
    });
    measure("C++", [](int) { kernspan::Task op(OPS, "matmul"); });
    measure("C++, with two fields", [](int index) { kernspan::Task op(OPS, "matmul", {{"m", index}, {"n", 4}}); });
}
