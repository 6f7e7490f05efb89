// Cases for kernspan.h. The first argument picks one; as a library, each is a function.

#include <kernspan.h>

#include <cassert>
#include <cerrno>
#include <cstring>
#include <dlfcn.h>
#include <string>
#include <sys/wait.h>
#include <thread>
#include <unistd.h>

using namespace kernspan;

static kernspan_domain PHASES = KERNSPAN_DOMAIN("test::phases");
static kernspan_domain OPS = KERNSPAN_DOMAIN("test::op");
static const char *const REMOTE = "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01";

extern "C" {

void nested() {
    Task request(PHASES, "request", {{"tokens", 16}});
    Task op(OPS, "matmul");
}

void fields() {
    enum class Level { high = 3 };
    std::string owned = "owned";
    const char *missing = nullptr;
    Task task(OPS, "task", {{"bool", true}, {"int", -1}, {"uint", UINT64_MAX}, {"float", 0.5f},
                            {"enum", Level::high}, {"literal", "text"}, {owned, owned},
                            {"view", std::string_view("abcdef", 3)}, {"null", missing},
                            {"bytes", "\xff\x1b"}, {"replaced", 1}});
    task.record({{"replaced", 2}});
    kernspan_field later = kernspan_int("later type", 0);
    later.type = 99;
    kernspan_record(task.get(), &later, 1);
    event(OPS, "token", {{"id", 17}});
    counter(OPS, "depth", -3);
    counter(OPS, "depth", 0.5);
    kernspan_counter(&OPS, kernspan_text("depth", "not a number"));
    task.fail("no luck");
}

// One buffer, so one address, holds every name.
void names() {
    char name[32];
    for (int index = 0; index < 3; index++) {
        snprintf(name, sizeof name, "layer %d", index);
        Task task(OPS, name);
    }
    Task task(OPS, std::string(10 << 20, 'x'));
}

void parents() {
    Context remote = Context::parse(std::string_view((std::string(REMOTE) + "junk").data(), 55));
    assert(remote.trace_id[0] == 0x4b && remote.span_id[7] == 0xb7 && remote.traceparent() == REMOTE);
    assert(Context::parse("00-junk").traceparent().empty() && Context::current().traceparent().empty());
    Task outer(PHASES, "outer");
    assert(Context::current().traceparent() == outer.context().traceparent());
    Task{remote, PHASES, "named"}.end();
    Task{Context(), PHASES, "root"}.end();
    Entered entered(remote);
    Task task(OPS, "entered");
}

void states() {
    const char *header = "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-03";
    Context remote = Context::parse(header).with_tracestate("ot=th:8, acme=1");
    assert(remote.traceparent() == header && remote.tracestate() == "ot=th:8,acme=1");
    assert(Context().with_tracestate("a=1").tracestate().empty());
    assert(!kernspan_format_tracestate(remote, nullptr));
    Context ours = Task(remote, PHASES, "request").context();
    assert(ours.traceparent().substr(52) == "-03" && ours.tracestate() == remote.tracestate());
    std::thread([ours] { Task op(ours, OPS, "op"); }).join();
    Task plain(Context::parse(REMOTE), PHASES, "same ids");
}

void threads() {
    Span span(PHASES, "request");
    std::thread([moved = std::move(span)]() mutable {
        kernspan_name_thread("worker");
        Entered entered(moved);
        event(PHASES, "arrived");
        Task op(OPS, "op");
        moved.record({{"late", true}});
    }).join();
    span.fail("a span that was moved from is empty");
}

void exceptions() {
    struct Cleaner {
        ~Cleaner() { Task task(OPS, "in unwinding"); }
    };
    Task catcher(PHASES, "catcher");
    try {
        Task described(OPS, "described");
        described.fail("its own words");
        Task thrower(OPS, "thrower");
        Cleaner cleaner;
        throw 1;
    } catch (int) {
    }
}

void misuse() {
    errno = EDOM;
    kernspan_marker marker, empty = {};
    kernspan_begin(&marker, KERNSPAN_TASK, nullptr, nullptr, nullptr);
    kernspan_record(&marker, nullptr, 5);
    kernspan_end(&marker);
    kernspan_end(&marker);
    assert(errno == EDOM);
    for (kernspan_marker *none : {&empty, static_cast<kernspan_marker *>(nullptr)}) {
        kernspan_fail(none, nullptr);
        kernspan_enter(&marker, none);
        kernspan_end(&marker);
        kernspan_end(none);
    }
    kernspan_begin(nullptr, KERNSPAN_SPAN, &OPS, "nowhere", nullptr);
    kernspan_begin_batch(nullptr, &OPS, "nowhere", nullptr, 5);
    assert(!kernspan_format_traceparent(Context::parse(REMOTE), nullptr));

    Task strayed(OPS, "strayed");
    std::thread([&] {
        Task first(OPS, "first"), second(OPS, "second");
        strayed.fail("not for another's task");
        strayed.end();
        Task third(OPS, "third");
    }).join();
}

void switches() {
    assert(kernspan_is_on(&PHASES) && !kernspan_is_on(&OPS));
    Task request(PHASES, "request");
    Task off(OPS, "off");
    kernspan_set_paused(true);
    Task{PHASES, "paused"}.end();
    kernspan_set_paused(false);
    Task phase(PHASES, "phase");
}

void untraced() {
    assert(!kernspan_is_on(&OPS) && Task(OPS, "task").context().traceparent().empty());
    fields(), threads(), exceptions();
}

void keeping() {
    for (int index = 0; index < 3000; index++) {
        Span request(PHASES, "request", {{"index", index}});
        if (index == 2000) request.keep();
        if (index == 2001) kernspan_keep(Member(PHASES, request.context()).get());
        Entered entered(request);
        Task op(OPS, "op");
        if (index == 2002) kernspan_keep(nullptr);
    }
}

void forking() {
    Task parent(PHASES, "parent");
    if (fork() == 0) {
        Task{OPS, "child"}.end();
        parent.end();
        _exit(0);
    }
    wait(nullptr);
}

void device() {
    auto round_trip = reinterpret_cast<int (*)()>(dlsym(dlopen("./level_zero.so", RTLD_NOW), "round_trip"));
    Span request(PHASES, "request");
    std::thread([&] {
        Entered entered(request);
        Task op(OPS, "op");
        assert(round_trip() == 0);
    }).join();
}

void timed() {
    void *driver = dlopen("libcuda.so.1", RTLD_NOW);
    reinterpret_cast<int (*)(unsigned)>(dlsym(driver, "cuInit"))(0);
    Span request(PHASES, "request");
    kernspan_on_cuda_stream(const_cast<kernspan_marker *>(request.get()), nullptr);
    kernspan_on_cuda_stream(nullptr, nullptr);
    Entered entered(request);
    Task forward(OPS, "forward");
    forward.on_cuda_stream(reinterpret_cast<void *>(3));
    forward.on_cuda_stream(nullptr);
    forward.record({{"tokens", 16}});
    Task inner(OPS, "inner");
}

} // extern "C"

int main(int, char **arguments) { reinterpret_cast<void (*)()>(dlsym(RTLD_DEFAULT, arguments[1]))(); }
