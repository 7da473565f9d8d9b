// Uses the host's heap in known ways. The first argument names one, and the lines at fault end with that name.
#include <fcntl.h>
#include <malloc.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string>
#include <thread>

#include "../watcher.h"

// The leak gets 3,000 samples, so that a tenth is five standard errors.
constexpr size_t MIB = 1 << 20, LEAK = 768 * MIB;

struct Record {
    char text[640];
};
struct alignas(256) Tile {
    char pixels[2048];
};

static void *touched(void *block, size_t bytes) { return memset(block, 1, bytes); }

static void *aligned(size_t bytes) {
    void *block;
    return posix_memalign(&block, 64, bytes) ? nullptr : block;  // posix_memalign
}

static void ready() {
    puts("ready");
    fflush(stdout);
    pause();
}

// Every way of freeing is used beside the leak, so a free that is missed shows as a second one.
static void churn() {
    free(touched(malloc(3000), 3000));
    free(realloc(calloc(10, 100), 5000));
    delete new Record();
    delete[] new char[1500]();
    delete new Tile();
}

static size_t keep(const std::string &how, size_t turn) {
    size_t bytes = 400 + turn * 7919 % 3000;
    if (how == "malloc") touched(malloc(bytes), bytes);                                // malloc
    if (how == "calloc") touched(calloc(1, bytes), bytes);                             // calloc
    if (how == "realloc") touched(realloc(malloc(16), bytes), bytes);                  // realloc
    if (how == "aligned_alloc") touched(aligned_alloc(64, bytes = 2048), 2048);        // aligned_alloc
    if (how == "posix_memalign") touched(aligned(bytes), bytes);
    if (how == "new") touched(new Record, bytes = sizeof(Record));                     // new
    if (how == "large") touched(malloc(bytes = 3 * MIB), 3 * MIB);                     // large
    if (how == "mmap") {
        char *map = (char *)mmap(nullptr, 2 * MIB, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);  // mmap
        munmap((char *)touched(map, 2 * MIB) + MIB, bytes = MIB);
    }
    return bytes;
}

static void leak(const std::string &how, size_t total, int microseconds_per_mib) {
    for (size_t kept = 0, turn = 0, slept = 0; kept < total; turn++) {
        kept += keep(how, turn);
        if (turn % 4 == 0) churn();
        for (; slept < kept; slept += MIB) usleep(microseconds_per_mib);
    }
}

// What is left of each large block pins its hole, and the next ones are a little too large for the holes.
static void fragment() {
    for (size_t bytes = 60000; bytes < 120000; bytes += 64, usleep(20000)) {
        void *large[32];
        for (void *&block : large) block = touched(malloc(bytes), bytes);
        for (void *block : large) touched(realloc(block, 32), 32);
    }
}

static void run_into_the_ulimit() {
    rlimit limit = {400 * MIB, 400 * MIB};
    setrlimit(RLIMIT_AS, &limit);
    while (void *block = malloc(1000)) touched(block, 1000);  // ulimit
    printf("refused with %s\n", strerror(errno));
}

static void be_watched() {
    touched(malloc(64 * MIB), 64 * MIB);
    await_the_watcher();
}

// The watcher reads and writes files all this time.
static void use_descriptors() {
    be_watched();
    int surprises = 0;
    for (int turn = 0; turn < 60000; turn++) {
        if (turn % 200 == 0) touched(malloc(MIB), MIB);
        for (int file = 3; file < 12; file++) close(file);
        int file = open("own", O_RDWR | O_CREAT, 0600);
        surprises += file != 3 || lseek(file, 0, SEEK_END) != 0;
    }
    printf("%d surprises\n", surprises);
}

static void fork_among_threads() {
    be_watched();
    for (int index = 0; index < 4; index++)
        std::thread([] {
            for (;;) free(touched(malloc(600000), 4096)), churn();
        }).detach();
    int failures = 0, status;
    for (int turn = 0; turn < 60; turn++) {
        if (fork() == 0) {
            alarm(20);
            for (int block = 0; block < 20; block++) touched(malloc(MIB), MIB), churn();
            _exit(0);
        }
        failures += wait(&status) < 0 || status != 0;
    }
    printf("%d failures\n", failures);
    fflush(stdout);
    _exit(0);
}

static void odd_calls() {
    be_watched();
    void *block = nullptr;
    errno = EDOM;
    free(realloc(malloc(5 * MIB), 9 * MIB));
    free(nullptr);
    printf("errno %d\n", errno);
    printf("%d %d\n", posix_memalign(&block, 3, 8), realloc(malloc(MIB), 0) == nullptr);
    printf("%d\n", munmap((void *)1, 4096));
    char *map = (char *)mmap(nullptr, 4 * MIB, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    printf("%d\n", ((char *)mremap(touched(map, 4 * MIB), 4 * MIB, 40 * MIB, MREMAP_MAYMOVE))[MIB]);
    printf("%d %d\n", waitpid(-1, nullptr, WNOHANG), execl("/no/such/program", "x", nullptr));
}

static void too_much_for_new() {
    try {
        touched(new char[size_t(1) << 46], 1);  // too_much_for_new
    } catch (const std::bad_alloc &) {
        puts("refused");
    }
}

static void overcommit_shared_memory() {
    int file = shm_open("/batch", O_RDWR | O_CREAT, 0600);
    ftruncate(file, 100 * MIB);
    touched(mmap(nullptr, 100 * MIB, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0), 100 * MIB);  // overcommit
}

// Each block is kept under a stack of its own, 100 frames deep.
static void deep(int depth, unsigned path) {
    if (depth == 0) touched(malloc(600000), 1);
    else if (path & 1) deep(depth - 1, path >> 1);
    else deep(depth - 1, path / 2), path++;
}

int main(int, char **arguments) {
    std::string how = arguments[1];
    if (how == "fragment") fragment();
    else if (how == "ulimit") run_into_the_ulimit();
    else if (how == "descriptors") use_descriptors();
    else if (how == "fork_among_threads") fork_among_threads();
    else if (how == "odd_calls") odd_calls();
    else if (how == "too_much_for_new") too_much_for_new();
    else if (how == "dies_of_new") touched(new char[size_t(1) << 46], 1);  // dies_of_new
    else if (how == "overcommit") overcommit_shared_memory();
    else if (how == "pthread_exit") be_watched(), puts("left"), pthread_exit(nullptr);
    else if (how == "many_stacks") {
        for (unsigned path = 0; path < 30000; path++) deep(100, path);
        await_the_watcher(), ready();
    } else if (how == "threads") {
        for (int index = 0; index < 6144; index++) std::thread(leak, "malloc", LEAK / 6144, 500).join();
        await_the_watcher(), ready();
    } else if (how == "forever") leak("large", 3000 * MIB, 8000);
    else leak(how, LEAK, 2000), await_the_watcher(), ready();
}
