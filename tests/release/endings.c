/* Records one marker in a session of its own, and ends in the way that its argument names. */

#include <kernspan.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static kernspan_domain OPS = KERNSPAN_DOMAIN("release::op");

static void mark(const char *name) {
    kernspan_marker marker;
    kernspan_begin(&marker, KERNSPAN_TASK, &OPS, name, NULL);
    kernspan_end(&marker);
}

int main(int argc, char **argv) {
    if (argc != 2 || kernspan_init(NULL, 0)) return 1;
    if (!fork()) {
        mark("child");
        _exit(0);
    }
    wait(NULL);
    mark("parent");

    /* The program must see no handler, and may ask for the default action again. */
    struct sigaction action;
    if (sigaction(SIGTERM, NULL, &action) || action.sa_handler != SIG_DFL) return 2;
    if (sigaction(SIGTERM, &action, NULL)) return 2;

    if (!strcmp(argv[1], "_exit")) _exit(7);
    if (!strcmp(argv[1], "quick_exit")) quick_exit(7);
    if (!strcmp(argv[1], "raise")) raise(SIGTERM);
    if (!strcmp(argv[1], "kill")) kill(getpid(), SIGTERM), pause();
    return 7;
}
