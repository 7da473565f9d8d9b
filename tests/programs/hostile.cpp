// Jobs that do what a preload least expects. Each ends with an OOM or a known set of regions.
#include <fcntl.h>
#include <setjmp.h>
#include <spawn.h>
#include <sys/stat.h>

#include <atomic>
#include <stdexcept>
#include <thread>
#include <vector>

#include "common.h"
#include "watcher.h"

static void *take(size_t bytes) {
    void *memory = nullptr;
    OK(cudaMalloc(&memory, bytes));
    return memory;
}

static void fail() {
    void *memory;
    SHOW(cudaMalloc(&memory, TOO_MUCH));
}

static void be_large() {
    memset(malloc(64 * MIB), 1, 64 * MIB);
    await_the_watcher();
}

static char **own_arguments;

static void child() { free(memset(malloc(8 * MIB), 1, 8 * MIB)); }

static void spawn_among_threads() {
    std::atomic_bool is_done{false};
    std::vector<std::thread> threads;
    for (int index = 0; index < 3; index++)
        threads.emplace_back([&, index] {
            for (void *memory; !is_done;) index ? cudaFree(take(512)) : cudaMalloc(&memory, TOO_MUCH);
        });
    take(100);
    be_large();
    char name[] = "child", *arguments[] = {own_arguments[0], name, nullptr};
    int failures = 0, status;
    for (int round = 0; round < 60; round++) {
        pid_t pid;
        if (round % 3 == 0) posix_spawn(&pid, arguments[0], nullptr, nullptr, arguments, environ);
        else if (round % 3 == 1 ? !vfork() : !fork()) dup2(1, 2), execv(arguments[0], arguments), _exit(1);
        failures += wait(&status) < 0 || status != 0;
    }
    is_done = true;
    for (auto &thread : threads) thread.join();
    SHOW(failures);
    fail();
}

struct Holder {
    void *memory = take(1000);
    ~Holder() {
        OK(cudaFree(memory));
        take(7);
        free(memset(malloc(8 * MIB), 1, 8 * MIB));
    }
};

// The dynamic linker runs these before any library's constructor, and after all of the exit handlers.
static void first_of_all(int, char **arguments, char **) {
    if (!strcmp(arguments[1], "at_both_ends")) free(memset(malloc(40 * MIB), 1, 40 * MIB));
}
__attribute__((section(".preinit_array"))) static auto *first = first_of_all;

__attribute__((constructor)) static void before_main(int, char **arguments) {
    own_arguments = arguments;
    if (!strcmp(arguments[1], "at_both_ends")) take(5);
}

__attribute__((destructor)) static void after_main() {
    if (!strcmp(own_arguments[1], "at_both_ends")) take(9), fail();
}

static void at_both_ends() {
    static Holder for_the_process;
    pthread_key_t key;
    pthread_key_create(&key, [](void *) { Holder last; });
    std::thread([key] {
        thread_local Holder for_the_thread;
        pthread_setspecific(key, &for_the_thread);
    }).join();
}

// Another preload calls `leave_the_call` from inside the shim's hook.
static jmp_buf landing;
static enum { RETURN, THROW, JUMP } way_out;

extern "C" void leave_the_call() {
    if (way_out == THROW) throw std::runtime_error("from inside");
    if (way_out == JUMP) longjmp(landing, 1);
}

static void leave_through_hooks() {
    way_out = THROW;
    try {
        take(1);
    } catch (const std::runtime_error &error) {
        puts(error.what());
    }
    way_out = RETURN;
    take(10);
    way_out = JUMP;
    if (!setjmp(landing)) take(2);
    way_out = RETURN;
    take(20);
}

static void on_a_small_stack() {
    pthread_attr_t small;
    pthread_t thread;
    pthread_attr_init(&small);
    pthread_attr_setstacksize(&small, 64 * 1024);
    auto work = [](void *) -> void * {
        be_large();
        for (int step = 0; step < 200; step++) take(MIB);
        SHOW(malloc(TOO_MUCH << 6));
        fail();
        return nullptr;
    };
    OK(pthread_create(&thread, &small, work, nullptr));
    pthread_join(thread, nullptr);
}

static void show_own_file(int file) {
    struct stat about;
    fstat(file, &about);
    SHOW(about.st_size);
}

static void stderr_is_closed() {
    close(2);
    fail();
    SHOW(open("checkpoint", O_RDWR | O_CREAT | O_TRUNC, 0600));
    SHOW(malloc(TOO_MUCH << 6));
    fail();
    show_own_file(2);
}

static void stderr_is_redirected() {
    dup2(open("first.txt", O_WRONLY | O_CREAT, 0600), 2);
    fail();
    freopen("second.txt", "w", stderr);
    fail();
}

static void every_descriptor_is_closed() {
    be_large();
    fail();
    closefrom(3);
    for (int file = 3; file < 40; file++) open("checkpoint", O_RDWR | O_CREAT | O_TRUNC, 0600);
    be_large();
    fail();
    for (int file = 3; file < 40; file++) show_own_file(file);
}

static void folder_is_deleted() {
    char path[4096];
    SHOW(rmdir(getcwd(path, sizeof path)));
    be_large();
    fail();
    SHOW(access(path, F_OK));
}

static void large_and_failing() {
    for (int step = 0; step < 200; step++) take(MIB);
    be_large();
    std::thread(take, 1).join();
    if (!fork()) child(), exit(0);
    wait(nullptr);
    SHOW(malloc(TOO_MUCH << 6));
    fail();
}

// Links are planted at every name that a report or the state is about to get.
static void plant_links() {
    char host[256], name[512];
    struct stat space;
    gethostname(host, sizeof host);
    stat("/proc/self/ns/pid", &space);
    mkdir("whyoom-reports", 0777);
    for (const char *end : {"001-oom.log", "001-oom.json", "002-oom.log.part", "002-oom.json.part", "002-oom.json"}) {
        snprintf(name, sizeof name, "whyoom-reports/%s-%d-%s", host, getpid(), end);
        symlink(strcmp(end, "002-oom.json") ? "../victim" : "../not-there", name);
    }
    for (const char *end : {"state", "state.part"}) {
        snprintf(name, sizeof name, "whyoom-reports/%s-%d-%lx.%s", host, getpid(), space.st_ino, end);
        symlink("../victim", name);
    }
    be_large();
    fail();
}

// Every kind of region is taken and given back, some by other threads, while the main thread forks and asks for reports.
static void stress() {
    constexpr int THREADS = 64, PLACES = 512;
    static std::atomic<void *> kept[PLACES];
    long turns = atol(own_arguments[2]) / THREADS / 2;
    std::atomic_int running{THREADS};
    std::vector<std::thread> threads;
    for (unsigned seed = 1; seed <= THREADS; seed++)
        threads.emplace_back([&, seed]() mutable {
            for (long turn = 0; turn < turns; turn++) {
                size_t bytes = 512 * (1 + rand_r(&seed) % 8);
                void *memory = nullptr;
                OK(turn % 4 ? cudaMalloc(&memory, bytes) : cudaMallocAsync(&memory, bytes, 0));
                OK(cudaFree(kept[rand_r(&seed) % PLACES].exchange(memory)));
            }
            running--;
        });
    int failures = 0, status;
    for (void *memory; running; usleep(100000)) {
        if (!fork()) alarm(60), child(), _exit(0);
        failures += wait(&status) < 0 || status != 0;
        cudaMalloc(&memory, TOO_MUCH);
    }
    for (auto &thread : threads) thread.join();
    SHOW(failures);
    simPrintBlocks();
}

int main(int, char **argv) {
    SCENARIO(child);
    SCENARIO(spawn_among_threads);
    SCENARIO(at_both_ends);
    SCENARIO(leave_through_hooks);
    SCENARIO(on_a_small_stack);
    SCENARIO(stderr_is_closed);
    SCENARIO(stderr_is_redirected);
    SCENARIO(every_descriptor_is_closed);
    SCENARIO(folder_is_deleted);
    SCENARIO(large_and_failing);
    SCENARIO(plant_links);
    SCENARIO(stress);
    return 2;
}
