// A C++ server that needs no launcher. Its argument names the case.

#include <kernspan.h>

#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <dlfcn.h>
#include <sys/wait.h>
#include <unistd.h>

static kernspan_domain PHASES = KERNSPAN_DOMAIN("test::phases");

static void print(const char *name, kernspan_totals totals) {
    std::printf("%s=%d %lu %lu\n", name, totals.complete, totals.recorded, totals.exported);
}

static void round_trip(const char *name, const char *library) {
    kernspan::Task phase(PHASES, name);
    void *function = dlsym(dlopen(library, RTLD_NOW), "round_trip");
    if (reinterpret_cast<int (*)()>(function)()) std::abort();
}

int main(int, char **arguments) {
    std::string_view name = arguments[1];
    if (name == "collectors") {
        kernspan::Session session;
        round_trip("ITT", "./itt.so");
        round_trip("Level Zero", "./level_zero.so");
        round_trip("OpenCL", "./client.so");
    } else if (name == "settings") {
        print("before", kernspan_shutdown());
        errno = 42;
        std::printf("unknown=%s\n", kernspan::Session({{"NO_SUCH", "1"}}).error().c_str());
        std::printf("unwritable=%s\n", kernspan::Session({{"KERNSPAN_OUTPUT", "/dev/null/a.otlp"}}).error().c_str());
        std::printf("garbled=%s\n", kernspan::Session({{"OTEL_SERVICE_NAME", "\xff"}}).error().c_str());
        std::printf("errno=%d\n", errno);
        kernspan::Session session({{"KERNSPAN_OUTPUT", "a.otlp"},
                                   {"KERNSPAN_OUTPUT", "b.jsonl"},
                                   {"OTEL_EXPORTER_OTLP_ENDPOINT", std::getenv("RECEIVER")},
                                   {"OTEL_EXPORTER_OTLP_PROTOCOL", "grpc"},
                                   {"OTEL_SERVICE_NAME", "embedder"},
                                   {"KERNSPAN_KEEP", nullptr}});
        std::printf("second=%s\n", kernspan::Session().error().c_str());
        kernspan::Task(PHASES, "request").end();
        print("first", session.shutdown());
        kernspan::Task(PHASES, "between").end();
        kernspan::Session again({{"KERNSPAN_OUTPUT", "c.otlp"}});
        kernspan::Task(PHASES, "again").end();
    } else {
        if (kernspan_init(nullptr, 0)) return 1;
        kernspan::Task request(PHASES, "request");
        if (fork() == 0) {
            kernspan::Task(PHASES, "worker").end();
            kernspan_shutdown();
            _exit(0);
        }
        wait(nullptr);
        kernspan::Task(PHASES, "after").end();
    }
}
