// Things that healthy jobs do, and that a library with threads, handlers and memory of its own could break.
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <link.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "../watcher.h"

static void take(size_t mib) { memset(malloc(mib << 20), 1, mib << 20); }

// Waits until the watcher, if there is one, has written its state.
static void be_large(void) {
    take(64);
    char command[200];
    snprintf(command, sizeof command, "until ls \"$XDG_STATE_HOME\"/whyoom/*-%d-*.state >/dev/null 2>&1; do sleep 0.01; done", getpid());
    if (getenv("LD_PRELOAD")) system(command);
}

static void namespaces(void) {
    be_large();
    printf("%d\n", unshare(CLONE_NEWUSER | CLONE_NEWNS));
    take(64);
    printf("%d\n", setns(open("/proc/self/ns/mnt", O_RDONLY), CLONE_NEWNS));
}

static void changes_its_user(void) {
    be_large();
    printf("%d\n", setuid(4321));
}

static void address_space(void) {
    be_large();
    await_the_watcher();
    long pages;
    fscanf(fopen("/proc/self/statm", "r"), "%ld", &pages);
    printf("%ld\n", pages << 12);
}

static volatile int is_listing, loading_thread;

static void *load(void *unused) {
    while (!is_listing) sched_yield();
    loading_thread = syscall(SYS_gettid);
    return dlopen("libm.so.6", RTLD_NOW);
}

// The other thread's dlopen is waiting for the list by the time that this grows enough to get a watcher.
static int grow_while_listing(struct dl_phdr_info *module, size_t size, void *unused) {
    is_listing = 1;
    while (!loading_thread || strstr(status_of(loading_thread), "State:\tR")) sched_yield();
    for (int block = 0; block < 8; block++) take(16);
    return 1;
}

static void allocates_in_a_listing(void) {
    pthread_t loader;
    pthread_create(&loader, NULL, load, NULL);
    dl_iterate_phdr(grow_while_listing, NULL);
    pthread_join(loader, NULL);
}

// The disk has stopped by then, with the watcher inside a write.
static void forks(void) {
    take(64);
    while (access("stalled", F_OK)) usleep(1000);
    if (!fork()) _exit(0);
    wait(NULL);
    puts("forked");
    fflush(stdout);
    raise(SIGKILL);
}

static void asks_for_its_handlers(void) {
    be_large();
    struct sigaction old;
    sigaction(SIGSEGV, NULL, &old);
    int was_default = signal(SIGPIPE, SIG_IGN) == SIG_DFL;
    printf("%d %d %d\n", old.sa_handler == SIG_DFL, was_default, signal(SIGPIPE, SIG_DFL) == SIG_IGN);
}

static void grow(void) {
    be_large();
    for (int block = 0; block < 40; block++) take(4), usleep(10000);
}

static void segfaults(void) {
    grow();
    *(volatile int *)0 = 1;
}

static void aborts(void) {
    grow();
    abort();
}

// As Python's faulthandler does.
static void pass_on(int number) {
    signal(number, SIG_DFL);
    raise(number);
}

static void segfaults_through_a_handler(void) {
    signal(SIGSEGV, pass_on);
    segfaults();
}

static void writes_to_a_closed_pipe(void) {
    int ends[2];
    signal(SIGPIPE, SIG_DFL);
    grow();
    pipe(ends);
    close(ends[0]);
    write(ends[1], "x", 1);
}

static void counts_signals(void) {
    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, SIGRTMIN + 1);
    sigaddset(&set, SIGRTMIN + 2);
    sigprocmask(SIG_BLOCK, &set, NULL);
    puts("ready");
    fflush(stdout);
    int count = 0;
    while (sigwaitinfo(&set, NULL) == SIGRTMIN + 1) count++;
    printf("%d\n", count);
}

int main(int count, char **words) {
#define CASE(name) if (!strcmp(words[1], #name)) return name(), 0;
    CASE(namespaces) CASE(changes_its_user) CASE(address_space) CASE(allocates_in_a_listing) CASE(forks)
    CASE(asks_for_its_handlers) CASE(segfaults) CASE(aborts) CASE(segfaults_through_a_handler)
    CASE(writes_to_a_closed_pipe) CASE(counts_signals)
    return 2;
}
