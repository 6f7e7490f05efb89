/* The library that `kernspan run` preloads into every process. It sees the Level Zero and OpenCL
 * loaders start, because each then reads a variable, however it was linked or opened. Only then is
 * the injected library loaded. It also keeps that library in front of an ITT tool that was started
 * beneath the launcher.
 *
 * It names no C library, so that it loads with whichever the process has. */

#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <link.h>
#include <string.h>

extern char **environ;

/* Before glibc 2.34 these are in libdl, which both loaders bring, but other processes may lack. */
#pragma weak dladdr
#pragma weak dlerror
#pragma weak dlopen
#pragma weak dlsym

/* Tells a kernspan::init() in the program that Level Zero is being watched. */
const int kernspan_preloaded = 1;

static int level_zero_seen;

typedef char *Lookup(const char *name);
static Lookup *next_getenv, *next_secure_getenv;

/* Allocators read variables before any constructor has run, and dlsym may allocate. */
static char *early_getenv(const char *name) {
    size_t length = strlen(name);
    for (char **entry = environ; entry && *entry; entry++)
        if (!strncmp(*entry, name, length) && (*entry)[length] == '=') return *entry + length + 1;
    return NULL;
}

__attribute__((constructor)) static void find_next(void) {
    if (!dlsym || !dlerror) return;
    next_getenv = (Lookup *)dlsym(RTLD_NEXT, "getenv");
    next_secure_getenv = (Lookup *)dlsym(RTLD_NEXT, "secure_getenv");
    dlerror();
}

/* Calls a function of the injected library. Gives zero if that cannot be loaded. */
static int tell(const char *symbol, void *caller) {
    const char *path = early_getenv("KERNSPAN_LIBRARY");
    if (!path || !dlopen || !dlsym || !dlerror) return 0;
    int saved = errno;
    void *library = dlopen(path, RTLD_LAZY);
    int (*function)(void *) = library ? (int (*)(void *))dlsym(library, symbol) : NULL;
    int answer = function ? function(caller) : 0;
    dlerror();
    errno = saved;
    return answer;
}

static int lies_in(void *address, const char *library) {
    Dl_info info;
    return dladdr && dladdr(address, &info) && info.dli_fname && strstr(info.dli_fname, library);
}

/* A tool such as unitrace overwrites ITT's variable. ITT is still given our library, and that is given
 * the tool's, as the launcher would have arranged. */
static char *itt_collector(int wants_ours) {
    char *ours = early_getenv("KERNSPAN_LIBRARY"), *named = early_getenv("INTEL_LIBITTNOTIFY64");
    if (!ours || !named || !*named || !strcmp(ours, named)) return NULL;
    return wants_ours ? ours : named;
}

static char *look_up(Lookup *next, const char *name, void *caller) {
    static int traces_level_zero;
    if (!strcmp(name, "ZE_ENABLE_TRACING_LAYER") && lies_in(caller, "libze_loader")) {
        if (!level_zero_seen) {
            level_zero_seen = 1;
            traces_level_zero = tell("kernspan_level_zero_starts", caller);
        }
        if (traces_level_zero) return "1";
    } else if (!strcmp(name, "OCL_ICD_VENDORS") && lies_in(caller, "libOpenCL")) {
        tell("kernspan_opencl_starts", caller);
    } else if (!strcmp(name, "INTEL_LIBITTNOTIFY64") || !strcmp(name, "KERNSPAN_NEXT_ITT_COLLECTOR")) {
        char *collector = itt_collector(*name == 'I');
        if (collector) return collector;
    }
    return (next ? next : early_getenv)(name);
}

char *getenv(const char *name) { return look_up(next_getenv, name, __builtin_return_address(0)); }

/* A process that distrusts its environment does not preload this library. */
char *secure_getenv(const char *name) {
    return look_up(next_secure_getenv, name, __builtin_return_address(0));
}

/* Its old name, by which the CUDA toolkit's OpenCL loader calls it. */
char *__secure_getenv(const char *name) {
    return look_up(next_secure_getenv, name, __builtin_return_address(0));
}

static int is_tracing_layer(struct dl_phdr_info *object, size_t size, void *unused) {
    return object->dlpi_name && strstr(object->dlpi_name, "libze_tracing_layer");
}

/* A loader opens its tracing layer whenever it starts. */
__attribute__((destructor)) static void report_unseen_start(void) {
    if (!level_zero_seen && dl_iterate_phdr(is_tracing_layer, NULL))
        tell("kernspan_level_zero_was_missed", NULL);
}
