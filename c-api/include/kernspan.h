/* kernspan: markers for C99 and C++17. Build with `pkg-config --cflags --libs kernspan`.
 *
 * A marker is a named region of your code. After kernspan_init or under `kernspan run`, each becomes
 * an OpenTelemetry span, with the GPU work that it launched as its children. Markers also reach VTune
 * and Nsight. Otherwise they do nothing.
 *
 * Only kernspan_init can fail. No function throws or changes errno, and each accepts NULL for any
 * pointer. Strings are copied during the call. Later releases only add to this interface.
 *
 * SPDX-License-Identifier: MIT OR Apache-2.0 */

#ifndef KERNSPAN_H
#define KERNSPAN_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The standard names of phases. Dashboards and tools look for these, so prefer them to your own. */
#define KERNSPAN_NAME_LOAD "load"
#define KERNSPAN_NAME_COMPILE "compile"
#define KERNSPAN_NAME_QUEUE "queue"
#define KERNSPAN_NAME_PREPROCESS "preprocess"
#define KERNSPAN_NAME_INFERENCE "inference"
#define KERNSPAN_NAME_PREFILL "prefill"
#define KERNSPAN_NAME_DECODE "decode"
#define KERNSPAN_NAME_POSTPROCESS "postprocess"
#define KERNSPAN_NAME_OPERATOR_PREPARATION "operator preparation"
#define KERNSPAN_NAME_OPERATOR_SUBMISSION "operator submission"

/* A group of markers: an instrumentation scope. It cannot be const, and its name must outlive it:
 *
 *     static kernspan_domain OPS = KERNSPAN_DOMAIN("llm::op::gpu"); */
typedef struct kernspan_domain {
    const char *name;
    void *private_;
} kernspan_domain;

#define KERNSPAN_DOMAIN(name) {(name), NULL}

/* Storage for a marker, which the caller provides so that nothing is allocated. It is empty while
 * private_[0] is zero, and calls on an empty one do nothing. It may be moved with memcpy, after
 * which only the copy may be used. */
typedef struct kernspan_marker {
    uint64_t private_[32];
} kernspan_marker;

/* Identifies a span, so that it can be a parent. The ids are in the byte order of W3C and
 * OpenTelemetry, and all zeros mean no span. The library stores the other trace flags and the
 * tracestate by these ids, so a copy of the struct has them too. */
typedef struct kernspan_context {
    uint8_t trace_id[16];
    uint8_t span_id[8];
    bool sampled;
    bool remote;
} kernspan_context;

enum { KERNSPAN_BOOL = 0, KERNSPAN_INT = 1, KERNSPAN_UINT = 2, KERNSPAN_FLOAT = 3, KERNSPAN_TEXT = 4 };

/* A key and its value, which become an attribute. The functions below create one. */
typedef struct kernspan_field {
    const char *key;
    int type;
    union {
        int64_t signed_;
        uint64_t unsigned_;
        double float_;
        const char *text;
    } value;
    size_t length;
} kernspan_field;

static inline kernspan_field kernspan_bool(const char *key, bool value) {
    kernspan_field field = {key, KERNSPAN_BOOL, {value}, 0};
    return field;
}

static inline kernspan_field kernspan_int(const char *key, int64_t value) {
    kernspan_field field = {key, KERNSPAN_INT, {value}, 0};
    return field;
}

static inline kernspan_field kernspan_uint(const char *key, uint64_t value) {
    kernspan_field field = {key, KERNSPAN_UINT, {0}, 0};
    field.value.unsigned_ = value;
    return field;
}

static inline kernspan_field kernspan_float(const char *key, double value) {
    kernspan_field field = {key, KERNSPAN_FLOAT, {0}, 0};
    field.value.float_ = value;
    return field;
}

/* For text with no NUL at its end, set the length afterwards: SIZE_MAX means up to the NUL. */
static inline kernspan_field kernspan_text(const char *key, const char *value) {
    kernspan_field field = {key, KERNSPAN_TEXT, {0}, SIZE_MAX};
    field.value.text = value;
    return field;
}

/* The kinds of marker. */
enum {
    /* Current on this thread until it ends. It must end on the same thread. */
    KERNSPAN_TASK = 0,
    /* For work that moves between threads. It is current only where it is entered. */
    KERNSPAN_SPAN = 1,
    /* A span that becomes the parent of the next inference on a thread of OpenVINO's. */
    KERNSPAN_HANDOFF = 2
};

/* Replaces the environment variable of this name, unless the value is NULL or empty. KERNSPAN_OUTPUT
 * takes one file, and may be repeated. */
typedef struct kernspan_setting {
    const char *name;
    const char *value;
} kernspan_setting;

/* What became of a session's spans: recorded = exported + folded + dropped. */
typedef struct kernspan_totals {
    uint64_t recorded, exported, folded, dropped;
    /* False if there was no session, or its engine did not answer in time. The counts are then zero. */
    bool complete;
} kernspan_totals;

/* Starts recording, to the destinations that the settings or the environment name. Call it first in
 * main. Under `kernspan run` it joins the launcher, whose destinations win.
 *
 * It returns NULL, or else why no session has started. That text lasts until this thread's next call. */
const char *kernspan_init(const kernspan_setting *settings, size_t count);

/* Stops recording, and waits at most 5 seconds by default for the last spans to be delivered. A normal
 * exit does the same. Another session may follow. It is not for a signal handler. */
kernspan_totals kernspan_shutdown(void);

/* Whether a marker of this domain would be recorded. Check it before building a costly field. */
bool kernspan_is_on(kernspan_domain *domain);

/* Begins a marker, whose storage may be uninitialised. With a NULL parent it is a child of the
 * current span, and with a parent of all zeros it starts a new trace. */
void kernspan_begin(kernspan_marker *marker, int kind, kernspan_domain *domain, const char *name,
                    const kernspan_context *parent);

/* Ends a marker of any kind, and leaves its storage empty. It suits __attribute__((cleanup)). */
void kernspan_end(kernspan_marker *marker);

/* Also times what a task that has just begun gives a CUDA stream, under --gpu steps or auto. The
 * stream is a CUstream or a cudaStream_t, NULL for the default one, and must outlive the task. End
 * the task once its work is launched, and wait for the work outside it. */
void kernspan_on_cuda_stream(kernspan_marker *task, void *stream);

/* Adds fields, or replaces those with the same keys. */
void kernspan_record(const kernspan_marker *marker, const kernspan_field *fields, size_t count);

/* Sets the span's status to error. A hand-off then waits for no inference. */
void kernspan_fail(const kernspan_marker *marker, const char *message);

/* Adds an event to the current marker. With none, it becomes a span of zero duration. */
void kernspan_event(kernspan_domain *domain, const char *name, const kernspan_field *fields,
                    size_t count);

/* Sets the counter that the field's key names to the field's value, which must be a number. */
void kernspan_counter(kernspan_domain *domain, kernspan_field sample);

/* These make a span the parent of markers and kernels on this thread, until `entered` ends here. */
void kernspan_enter(kernspan_marker *entered, const kernspan_marker *span);
void kernspan_enter_context(kernspan_marker *entered, kernspan_context context);

/* A marker's context, or for NULL the current span's. All zeros while nothing is recorded. */
kernspan_context kernspan_context_of(const kernspan_marker *marker);

/* Reads a W3C traceparent of this length, or with SIZE_MAX up to its NUL. A missing or invalid one
 * returns all zeros. */
kernspan_context kernspan_parse_traceparent(const char *text, size_t length);

/* Writes a traceparent and a NUL. For all zeros it writes only the NUL, and returns false. */
#define KERNSPAN_TRACEPARENT_SIZE 56
bool kernspan_format_traceparent(kernspan_context context, char text[KERNSPAN_TRACEPARENT_SIZE]);

/* Attaches the W3C tracestate that came with a context's traceparent. The text has this length, or
 * with SIZE_MAX ends at its NUL. All descendants inherit it. */
kernspan_context kernspan_with_tracestate(kernspan_context context, const char *text, size_t length);

/* Writes a tracestate and a NUL. If there is none it writes only the NUL, and returns false. */
#define KERNSPAN_TRACESTATE_SIZE 4097
bool kernspan_format_tracestate(kernspan_context context, char text[KERNSPAN_TRACESTATE_SIZE]);

/* Makes a request a member of later batches, and begins a marker named "queue", which ends at its
 * first step. End the member, on any thread, when the request is finished. */
void kernspan_queue(kernspan_marker *member, kernspan_domain *domain, kernspan_context request);

/* Begins a task that serves many requests at once. It is a trace of its own, with its kernels, and
 * each member's trace gets a span that links to it. */
void kernspan_begin_batch(kernspan_marker *step, kernspan_domain *domain, const char *name,
                          const kernspan_marker *const *members, size_t count);

/* Tells the tail sampler (--keep slow) to keep all spans of a marker's request, or for NULL of
 * the current request. */
void kernspan_keep(const kernspan_marker *marker);

/* While paused, nothing that begins in the process is recorded. Pauses do not nest. */
void kernspan_set_paused(bool paused);

/* Sets the attribute thread.name on the calling thread's outermost markers. */
void kernspan_name_thread(const char *name);

#ifdef __cplusplus
}
#endif

#if defined(__cplusplus) && __cplusplus >= 201703L

/* Some programs put every C header in an extern "C" block. */
extern "C++" {

#include <climits>
#include <exception>
#include <initializer_list>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

/* A guard with no name would end at once. */
#if __has_cpp_attribute(nodiscard) >= 201907
#define KERNSPAN_GUARD_ [[nodiscard]]
#else
#define KERNSPAN_GUARD_
#endif

namespace kernspan {

namespace detail {
struct Text {
    Text(const char *text) noexcept : data(text) {}
    Text(const std::string &text) noexcept : data(text.c_str()) {}
    const char *data;
};
} // namespace detail

/* A key with a bool, a number or a string, as in {"rows", 16}. It borrows both. */
struct Field {
    template <class T> Field(detail::Text key, const T &value) noexcept {
        if constexpr (std::is_same_v<T, bool>) {
            raw = kernspan_bool(key.data, value);
        } else if constexpr (std::is_floating_point_v<T>) {
            raw = kernspan_float(key.data, static_cast<double>(value));
        } else if constexpr (std::is_unsigned_v<T>) {
            raw = kernspan_uint(key.data, value);
        } else if constexpr (std::is_integral_v<T> || std::is_enum_v<T>) {
            raw = kernspan_int(key.data, static_cast<int64_t>(value));
        } else if constexpr (std::is_convertible_v<const T &, const char *>) {
            raw = kernspan_text(key.data, value);
        } else {
            std::string_view text = value;
            raw = kernspan_text(key.data, text.data());
            raw.length = text.size();
        }
    }
    kernspan_field raw;
};

using Fields = std::initializer_list<Field>;

/* A kernspan_context. The default is no span, which as a parent starts a new trace. */
struct Context : kernspan_context {
    Context(const kernspan_context &raw = {}) noexcept : kernspan_context(raw) {}
    static Context current() noexcept { return kernspan_context_of(nullptr); }
    static Context parse(std::string_view traceparent) noexcept {
        return kernspan_parse_traceparent(traceparent.data(), traceparent.size());
    }
    /* Empty for no span. */
    std::string traceparent() const {
        char text[KERNSPAN_TRACEPARENT_SIZE];
        kernspan_format_traceparent(*this, text);
        return text;
    }
    Context with_tracestate(std::string_view text) const noexcept {
        return kernspan_with_tracestate(*this, text.data(), text.size());
    }
    /* Empty if there is none. */
    std::string tracestate() const {
        char text[KERNSPAN_TRACESTATE_SIZE];
        kernspan_format_tracestate(*this, text);
        return text;
    }
};

namespace detail {

inline const kernspan_field *raw(Fields fields) noexcept {
    return reinterpret_cast<const kernspan_field *>(fields.begin());
}

/* Owns what is in a kernspan_marker. */
class Room {
  public:
    Room() noexcept : raw_() {}
    Room(Room &&other) noexcept : raw_(other.raw_) { other.raw_.private_[0] = 0; }
    Room &operator=(Room &&other) noexcept {
        if (this != &other) {
            end();
            raw_ = other.raw_;
            other.raw_.private_[0] = 0;
        }
        return *this;
    }
    ~Room() { end(); }
    /* Ends it before its scope does. */
    void end() noexcept {
        if (raw_.private_[0]) kernspan_end(&raw_);
    }
    /* For the C functions. */
    const kernspan_marker *get() const noexcept { return &raw_; }

  protected:
    struct Uninitialised {};
    explicit Room(Uninitialised) noexcept {}
    kernspan_marker raw_;
};

template <int Kind> class Marker : public Room {
  public:
    Marker() = default;
    KERNSPAN_GUARD_ Marker(kernspan_domain &domain, Text name, Fields fields = {}) noexcept
        : Marker(nullptr, domain, name, fields) {}
    KERNSPAN_GUARD_ Marker(const Context &parent, kernspan_domain &domain, Text name,
                           Fields fields = {}) noexcept
        : Marker(&parent, domain, name, fields) {}
    Marker(Marker &&) = default;
    Marker &operator=(Marker &&) = default;
    ~Marker() {
        if (raw_.private_[0] && std::uncaught_exceptions() > exceptions_) fail("exception");
    }

    void record(Fields fields) const noexcept { kernspan_record(&raw_, raw(fields), fields.size()); }
    void fail(Text message) noexcept {
        exceptions_ = INT_MAX;
        kernspan_fail(&raw_, message.data);
    }
    void on_cuda_stream(void *stream) noexcept {
        static_assert(Kind == KERNSPAN_TASK, "only a task can be timed on a stream");
        kernspan_on_cuda_stream(&raw_, stream);
    }
    void keep() const noexcept { kernspan_keep(&raw_); }
    Context context() const noexcept { return kernspan_context_of(&raw_); }

  protected:
    explicit Marker(Uninitialised tag) noexcept : Room(tag) {}
    void after_begin(Fields fields) noexcept {
        if (!raw_.private_[0]) return;
        exceptions_ = std::uncaught_exceptions();
        if (fields.size()) record(fields);
    }

  private:
    Marker(const Context *parent, kernspan_domain &domain, Text name, Fields fields) noexcept
        : Room(Uninitialised()) {
        kernspan_begin(&raw_, Kind, &domain, name.data, parent);
        after_begin(fields);
    }
    int exceptions_ = 0;
};

} // namespace detail

/* Each takes an optional parent, a domain, a name and optional fields, and ends with its scope. One
 * that an exception ends gets an error status. A Task must not live across a co_await. */
using Task = detail::Marker<KERNSPAN_TASK>;
using Span = detail::Marker<KERNSPAN_SPAN>;
using Handoff = detail::Marker<KERNSPAN_HANDOFF>;

/* Keeps a span or a context current on this thread. */
struct Entered : detail::Room {
    KERNSPAN_GUARD_ explicit Entered(const detail::Room &span) noexcept : Room(Uninitialised()) {
        kernspan_enter(&raw_, span.get());
    }
    KERNSPAN_GUARD_ explicit Entered(const Context &context) noexcept : Room(Uninitialised()) {
        kernspan_enter_context(&raw_, context);
    }
    Entered(Entered &&) = delete;
};

/* A request that waits for batches; see kernspan_queue. */
struct Member : detail::Room {
    Member() = default;
    Member(kernspan_domain &domain, const Context &request) noexcept : Room(Uninitialised()) {
        kernspan_queue(&raw_, &domain, request);
    }
};

/* One step that serves many requests. */
struct Batch : Task {
    KERNSPAN_GUARD_ Batch(const std::vector<const Member *> &members, kernspan_domain &domain,
                          detail::Text name, Fields fields = {}) noexcept
        : Task(Uninitialised()) {
        static_assert(std::is_standard_layout_v<Member>, "a member begins with its room");
        auto rooms = reinterpret_cast<const kernspan_marker *const *>(members.data());
        kernspan_begin_batch(&raw_, &domain, name.data, rooms, members.size());
        after_begin(fields);
    }
};

/* Records from its construction to its end; see kernspan_init. */
class Session {
  public:
    KERNSPAN_GUARD_ Session() : Session(std::initializer_list<kernspan_setting>()) {}
    KERNSPAN_GUARD_ Session(std::initializer_list<kernspan_setting> settings) {
        const char *error = kernspan_init(settings.begin(), settings.size());
        is_running_ = !error;
        if (error) error_ = error;
    }
    Session(Session &&) = delete;
    ~Session() { shutdown(); }
    /* Why it has not started, or empty if it has. */
    const std::string &error() const noexcept { return error_; }
    kernspan_totals shutdown() noexcept {
        return std::exchange(is_running_, false) ? kernspan_shutdown() : kernspan_totals();
    }

  private:
    bool is_running_;
    std::string error_;
};

inline void event(kernspan_domain &domain, detail::Text name, Fields fields = {}) noexcept {
    kernspan_event(&domain, name.data, detail::raw(fields), fields.size());
}

template <class T> void counter(kernspan_domain &domain, detail::Text name, T value) noexcept {
    static_assert(std::is_arithmetic_v<T> && !std::is_same_v<T, bool>, "a counter is a number");
    kernspan_counter(&domain, Field(name, value).raw);
}

} // namespace kernspan

#undef KERNSPAN_GUARD_

} // extern "C++"

#endif

#endif
