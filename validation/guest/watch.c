/* Prints each new peak of a cgroup's anonymous and shared memory, given its memory.stat. */
#include <stdio.h>
#include <string.h>
#include <unistd.h>

int main(int argc, char **argv) {
    for (unsigned long peak = 0; argc == 2; usleep(40000)) {
        FILE *stat = fopen(argv[1], "r");
        char key[64];
        unsigned long value, held = 0;
        while (fscanf(stat, "%63s %lu", key, &value) == 2)
            if (!strcmp(key, "anon") || !strcmp(key, "rss") || !strcmp(key, "shmem")) held += value;
        fclose(stat);
        if (held > peak) printf("%lu\n", peak = held), fflush(stdout);
    }
    return 2;
}
