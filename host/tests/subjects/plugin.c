/* A library that waits for a pipe, in a function whose name the compiler is given. */

#include <unistd.h>

static long NAME(int pipe) { return read(pipe, &pipe, 1); }

void run(int pipe) { NAME(pipe); }
