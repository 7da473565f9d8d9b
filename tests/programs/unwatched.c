// Jobs that get out of whyoom's sight, and some that only seem to.
#include "common.h"

static char *nothing[] = {NULL};

// Exported, for deep_host.c.
void take_memory(void) {
    void *memory;
    OK(cudaMalloc(&memory, MIB));
}

static void use_cuda_until_told(void) {
    take_memory();
    for (int wait = 0; wait < 6000 && access("told", F_OK); wait++) usleep(10000);
}

static void only_count_devices(void) {
    int count;
    OK(cudaGetDeviceCount(&count));
}

static void context_from_a_failed_call(void) {
    cudaFree((void *)8);
    cudaMalloc(NULL, MIB);
}

static void exec_fails(void) {
    SHOW(execve("/no/such/program", (char *[]){"program", NULL}, nothing));
    SHOW(errno == ENOENT);
}

static void helper_without_environment(void) {
    take_memory();
    if (!vfork()) _exit(execve("/bin/sleep", (char *[]){"sleep", "0.2", NULL}, nothing));
    wait(NULL);
}

static void queue_own_signal(void) {
    sigset_t only;
    siginfo_t info;
    sigemptyset(&only);
    sigaddset(&only, SIGRTMAX - 1);
    sigprocmask(SIG_BLOCK, &only, NULL);
    pid_t runner = getppid();
    if (!fork()) _exit(sigqueue(runner, SIGRTMAX - 1, (union sigval){.sival_ptr = (void *)7}));
    SHOW(sigtimedwait(&only, &info, &(struct timespec){60}) == SIGRTMAX - 1);
}

int main(int argc, char **argv) {
    SCENARIO(take_memory);
    SCENARIO(use_cuda_until_told);
    SCENARIO(only_count_devices);
    SCENARIO(context_from_a_failed_call);
    SCENARIO(exec_fails);
    SCENARIO(helper_without_environment);
    SCENARIO(queue_own_signal);
    return 98;
}
