// usage: busy WORK [THREADS]
// Does that work without pause until SIGUSR1 comes. Aborts if its state is ever disturbed.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fenv.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

static volatile sig_atomic_t stopping;
static void on_signal(int number) { stopping |= number == SIGUSR1; }

#ifdef __aarch64__
#include "registers_aarch64.h"
#else
#include "registers_x86_64.h"
#endif

static void registers(void) {
    *(volatile int *)&errno = ENOTTY;
    if (!keeps_registers()) abort();
    if (*(volatile int *)&errno != ENOTTY || fegetround() != FE_TONEAREST) abort();
}

// The blocks are too large for the thread's cache, so each call takes the arena's lock.
static void allocate(void) {
    char *volatile blocks[16];
    for (int i = 0; i < 16; i++) (blocks[i] = calloc(1, 2000 + 700 * i))[0] = i;
    for (int i = 0; i < 16; i++) {
        if (blocks[i][0] != i) abort();
        free(blocks[i]);
    }
}

static void fill(void) {
    static __thread char *volatile block;
    if (!block) block = malloc(16 << 20);
    memset(block, 1, 16 << 20);
}

static void load(void) {
    dlclose(dlopen("libresolv.so.2", RTLD_NOW));
    for (volatile int i = 0; i < 10000; i++) {}
}

static void spawn(void) {
    int status;
    if (!fork()) _exit(7);
    if (wait(&status) < 0 || status != 7 << 8) abort();
}

static void *run(void *work) {
    // This makes the compiler realign the stack, which its unwind information must describe.
    _Alignas(64) volatile char aligned[64];
    volatile char sized[stopping + 1];
    while (!stopping) {
        aligned[0] = sized[0] = 0;
        ((void (*)(void))work)();
    }
    return NULL;
}

int main(int argc, char **argv) {
    const char *names[] = {"registers", "timer", "allocate", "fill", "load", "spawn"};
    void *works[] = {registers, registers, allocate, fill, load, spawn};
    int chosen = 0, count = argc > 2 ? atoi(argv[2]) : 0;
    while (strcmp(names[chosen], argv[1])) chosen++;
    signal(SIGUSR1, on_signal);
    signal(SIGALRM, on_signal);
    if (!strcmp(argv[1], "timer")) setitimer(ITIMER_REAL, &(struct itimerval){{0, 200}, {0, 200}}, NULL);
    pthread_t threads[count + 1];
    for (int i = 0; i < count; i++) pthread_create(&threads[i], NULL, run, works[chosen]);
    setbuf(stdout, NULL);
    puts("ready");
    run(works[chosen]);
    for (int i = 0; i < count; i++) pthread_join(threads[i], NULL);
    puts("done");
}
