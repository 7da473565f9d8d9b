// Fills memory for seconds with no allocation, as the relocation of a large library on a slow disk does.
#include <string.h>
#include <unistd.h>

char data[100][1 << 20];

__attribute__((constructor)) static void load(void) {
    for (int part = 0; part < 100; part++) memset(data[part], 1, sizeof data[part]), usleep(50000);
}
