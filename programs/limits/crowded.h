/* Fills an address space while a library's calls go on. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

enum { CALLS = 60000 };

/* Allows this many KiB more than are mapped now. */
static void allow(const char *kibibytes) {
    unsigned long pages = 0;
    FILE *statm = fopen("/proc/self/statm", "r");
    if (!statm || fscanf(statm, "%lu", &pages) != 1) exit(2);
    rlim_t bytes = pages * getpagesize() + (atol(kibibytes) << 10);
    setrlimit(RLIMIT_AS, &(struct rlimit){bytes, bytes});
}

/* Takes a little of what is left. Returns whether it was refused. */
static int crowd(void) {
    void *volatile block = malloc(600);
    return !block;
}
