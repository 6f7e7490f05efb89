// Sleeps in a frame whose size its prologue does not tell, over what earlier calls left behind.

#include <alloca.h>
#include <stdio.h>
#include <unistd.h>

namespace app {
template <class Size> struct Model {
    __attribute__((noinline)) static bool load(Size bytes) {
        void *buffer = alloca(bytes);
        return read(0, buffer, 1) > 0; // reads
    }
};

__attribute__((noinline)) bool serve(int bytes) {
    printf("%d\n", bytes);
    fflush(stdout);
    return !Model<int>::load(bytes);
}
} // namespace app

int main(int count, char **) { return app::serve(2000 * count) ? 0 : 2; }
