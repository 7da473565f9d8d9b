// A preload under which each file takes a second to be put in its place.
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

int rename(const char *from, const char *to) {
    sleep(1);
    return renameat(AT_FDCWD, from, AT_FDCWD, to);
}
