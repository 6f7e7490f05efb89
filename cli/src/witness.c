/* Tells the launcher which signals this process gets; witness.rs says why. It is a program of its
 * own so that `pidof kernspan` and `pkill kernspan` do not find it.
 *
 * It starts with all signals blocked, and with a socket as its input. For each signal it sends the
 * number and the sender. It answers the order 0 with two zeros. Any other order is the id of a
 * stopped process: until the next order, it continues the launcher whenever that one is not stopped. */

#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/signalfd.h>
#include <unistd.h>

/* Older headers lack the system call, whose number is the same on all processors. */
enum { WATCH_INTERVAL_MS = 50, CLOSE_RANGE = 436 };

static void tell(int signal, int sender) {
    int note[2] = {signal, sender};
    if (write(0, note, sizeof note) != sizeof note) _exit(0);
}

static int has_gone_on(int process) {
    char path[32], text[128] = {0};
    snprintf(path, sizeof path, "/proc/%d/stat", process);
    FILE *file = fopen(path, "r");
    if (!file) return 0;
    fread(text, 1, sizeof text - 1, file);
    fclose(file);
    /* The state follows the name, which may have brackets of its own. */
    const char *name_end = strrchr(text, ')');
    return name_end && !strchr("Tt", name_end[2]);
}

int main(void) {
    /* What the program inherits must close when the program closes it. */
    if (syscall(CLOSE_RANGE, 1, ~0u, 0))
        for (long descriptor = 1; descriptor < 4096; descriptor++) close(descriptor);
    sigset_t all;
    sigfillset(&all);
    struct pollfd sources[2] = {{0, POLLIN, 0}, {signalfd(-1, &all, SFD_NONBLOCK), POLLIN, 0}};
    int launcher = getppid(), stopped = 0;
    while (sources[1].fd >= 0 && poll(sources, 2, stopped ? WATCH_INTERVAL_MS : -1) >= 0) {
        struct signalfd_siginfo info;
        while (read(sources[1].fd, &info, sizeof info) > 0) tell(info.ssi_signo, info.ssi_pid);
        if (sources[0].revents) {
            if (read(0, &stopped, sizeof stopped) != sizeof stopped) return 0;
            if (!stopped) tell(0, 0);
        } else if (stopped && has_gone_on(stopped)) {
            kill(launcher, SIGCONT);
        }
    }
    return 1;
}
