// With no argument it ends. Otherwise it becomes that command, or after `fork` waits for it.
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

int main(int argc, char **argv) {
    if (argc == 1) return 0;
    int forks = !strcmp(argv[1], "fork");
    if (forks && fork()) return wait(NULL) < 0;
    return execv(argv[1 + forks], argv + 1 + forks);
}
