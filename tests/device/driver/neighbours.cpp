// Processes that name one file in SIM_SHARED share the devices. Each keeps its own row of that file up to date.
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <cstdlib>

#include "state.h"

constexpr int MOST_PROCESSES = 64, MOST_DEVICES = 64;

struct Table {
    std::atomic<int> count;
    struct Row {
        int pid;
        size_t used[MOST_DEVICES];
    } rows[MOST_PROCESSES];
};

// A process holds a lock on the byte with its row's number, which ends with it, however that is.
struct Seat {
    int file = -1, row = 0;
    Table *table;

    Seat() {
        const char *path = getenv("SIM_SHARED");
        if (path && ((file = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600)) < 0 || ftruncate(file, sizeof(Table)))) abort();
        table = path ? (Table *)mmap(nullptr, sizeof(Table), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0) : new Table();
        if (table == MAP_FAILED || (row = table->count++) >= MOST_PROCESSES) abort();
        table->rows[row].pid = getpid();
        if (path) lock(F_SETLK, row);
    }

    short lock(int command, int byte) {
        struct flock range = {F_WRLCK, SEEK_SET, byte, 1, 0};
        fcntl(file, command, &range);
        return range.l_type;
    }
};

static Seat &seat() {
    static Seat own;
    return own;
}

size_t &used(int ordinal) { return seat().table->rows[seat().row].used[driver().physical[ordinal] % MOST_DEVICES]; }

int simNeighbours(int physical, int room, int *pids, size_t *bytes) {
    int found = 0;
    for (int row = 0; row < seat().table->count && found < room; row++) {
        const Table::Row &other = seat().table->rows[row];
        if (row == seat().row || !other.used[physical] || seat().lock(F_GETLK, row) == F_UNLCK) continue;
        pids[found] = other.pid;
        bytes[found++] = other.used[physical];
    }
    return found;
}

size_t simNeighboursBytes(int physical) {
    int pids[MOST_PROCESSES];
    size_t bytes[MOST_PROCESSES], sum = 0;
    for (int index = simNeighbours(physical, MOST_PROCESSES, pids, bytes); index--;) sum += bytes[index];
    return sum;
}
