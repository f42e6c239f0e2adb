// The library that the tests have a target load.
#define _GNU_SOURCE
#include <errno.h>
#include <fenv.h>
#include <link.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static int visit(struct dl_phdr_info *module, size_t size, void *data) { return 0; }

// Takes the locks and the stack that the recorder would, and spoils what a callee may spoil.
const char *work(const char *unused) {
    volatile char stack[64 << 10];
    for (size_t i = 0; i < sizeof stack; i += 512) stack[i] = 1;
    dl_iterate_phdr(visit, NULL);
    for (size_t size = 16; size < 1 << 16; size *= 2) {
        void *volatile block = malloc(size);
        free(block);
    }
#ifdef __aarch64__
    __asm__ volatile("movi v7.2d, #0");
#else
    if (__builtin_cpu_supports("avx")) __asm__ volatile("vzeroall");
    __asm__ volatile("pxor %xmm7, %xmm7; fninit");
#endif
    fesetround(FE_UPWARD);
    errno = EDOM;
    return NULL;
}

// Reports, as its error, the argument and which thread it ran on.
const char *where(const char *argument) {
    static char message[256];
    snprintf(message, sizeof message, "%s on %s", argument, gettid() == getpid() ? "main" : "other");
    return message;
}

// Stays in the call until the file that it is given is removed.
const char *stay(const char *path) {
    work(NULL);
    puts("inside");
    fflush(stdout);
    while (access(path, F_OK) == 0) poll(NULL, 0, 1);
    return NULL;
}
