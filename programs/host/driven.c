// Does what each line of its input says, and then writes "done" to standard error. A test can so
// look at a recording between any two stages. Each command takes one number:
//
//   spike MIB   allocates a block and frees it       leak STEPS   keeps 4 MiB more in each step
//   keep MIB    allocates a block and keeps it       churn PAIRS  allocates and frees small blocks
//   pool MIB    keeps a block in a new pool          child MIB    forks a child that keeps a block
//   sleep MS    waits                                holes MIB    fills a pool, and frees every other block
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "../../include/floodmark.h"

#define SITE __attribute__((noipa))
enum { MIB = 1 << 20 };

static floodmark_v1 api;
static void *volatile seen;

SITE static void spike(long mib) { free(seen = malloc(mib * MIB)); }
SITE static void keep(long mib) { seen = malloc(mib * MIB); }

SITE static void leak(long steps) {
    while (steps--) {
        seen = malloc(4 * MIB);
        usleep(2000);
        api.event(&(floodmark_event){.kind = FLOODMARK_STEP});
    }
}

// Sizes are random, so that the events do not compress to nothing.
SITE static void churn(long pairs) {
    static void *ring[64];
    while (pairs--) {
        void **slot = &ring[rand() % 64];
        free(*slot);
        *slot = malloc(1 + rand() % 4000);
    }
}

static void send(uint32_t kind, uint32_t pool, uint64_t at_mib, uint64_t mib) {
    api.event(&(floodmark_event){.kind = kind, .pool = pool, .address = at_mib * MIB, .size = mib * MIB});
}

// Each pool has a device of its own, numbered from 1.
static uint32_t new_pool(void) {
    static int devices;
    char device[16];
    snprintf(device, sizeof device, "npu:%d", ++devices);
    return api.pool(&(floodmark_pool){.kind = FLOODMARK_DEVICE, .coverage = FLOODMARK_COVERS_BLOCKS,
                                      .name = floodmark_text_of("arena"),
                                      .device = floodmark_text_of(device)});
}

SITE static void pool(long mib) { send(FLOODMARK_ALLOC, new_pool(), 1, mib); }

SITE static void holes(long mib) {
    uint32_t pool = new_pool();
    send(FLOODMARK_RESERVE, pool, 1, mib);
    for (long at = 1; at <= mib; at++) send(FLOODMARK_EXISTING, pool, at, 1);
    for (long at = 1; at <= mib; at += 2) send(FLOODMARK_FREE, pool, at, 0);
}

static void child(long mib) {
    if (fork() == 0) {
        keep(mib);
        _exit(0);
    }
    wait(NULL);
}

int main(void) {
    api = floodmark_open();
    char command[16];
    for (long number; scanf("%15s %ld", command, &number) == 2; fputs("done\n", stderr)) {
        if (!strcmp(command, "spike")) spike(number);
        else if (!strcmp(command, "keep")) keep(number);
        else if (!strcmp(command, "leak")) leak(number);
        else if (!strcmp(command, "churn")) churn(number);
        else if (!strcmp(command, "pool")) pool(number);
        else if (!strcmp(command, "holes")) holes(number);
        else if (!strcmp(command, "child")) child(number);
        else if (!strcmp(command, "sleep")) usleep(number * 1000);
        else return 2;
    }
    return 0;
}
