// Waits for whyoom's watcher thread, with no allocation.
#pragma once
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

// A thread's status in /proc. Empty if the thread has ended.
static inline const char *status_of(long thread) {
    static char text[8192];
    snprintf(text, sizeof text, "/proc/self/task/%ld/status", thread);
    int file = open(text, O_RDONLY);
    long bytes = read(file, text, sizeof text - 1);
    text[bytes > 0 ? bytes : 0] = 0;
    close(file);
    return text;
}

// Each of the watcher's ticks has two waits, so this is after some whole ones. It returns at once if there is no watcher.
static inline void await_the_watcher(void) {
    struct Entry { long inode, offset; unsigned short bytes; char type, name[1]; };
    static long entries[1024];
    for (long first = -1;; usleep(1000)) {
        int folder = open("/proc/self/task", O_RDONLY);
        long bytes = syscall(SYS_getdents64, folder, entries, sizeof entries), waits = -1, is_starting = 0;
        close(folder);
        for (long at = 0; at < bytes; at += ((struct Entry *)((char *)entries + at))->bytes) {
            long thread = atol(((struct Entry *)((char *)entries + at))->name);
            const char *status = status_of(thread), *count = strstr(status, "\nvoluntary_ctxt_switches:");
            if (count && !strncmp(status, "Name:\twhyoom\n", 13)) waits = atol(count + 25);
            // It has no name until it has first run, but it has every signal blocked.
            else if (thread != getpid() && strstr(status, "SigBlk:\tffff") && strncmp(status, "Name:\twhyoom", 12)) is_starting = 1;
        }
        if (waits < 0 ? !is_starting : first >= 0 && waits >= first + 8) return;
        if (first < 0) first = waits;
    }
}
