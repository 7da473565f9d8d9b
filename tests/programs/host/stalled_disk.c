// A disk on which a rename never ends.
#include <sys/stat.h>
#include <unistd.h>

int rename(const char *from, const char *to) {
    mkdir("stalled", 0700);
    for (;;) pause();
}
