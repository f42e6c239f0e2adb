/* Shared by the test programs, each of which makes allocations that a test knows in advance. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <malloc.h>
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

/* A function that keeps its own frame, and so its name in stacks. */
#define SITE __attribute__((noipa))

/* Keeps a value, and the call that made it, from being optimised away or made a tail call. */
#define KEEP(value) ({ void *kept = (void *)(value); __asm__ volatile("" : "+r"(kept) : : "memory"); kept; })

#define PAGE ((size_t)getpagesize())

#define CHECK(condition) \
    ((condition) ? (void)0 : (fprintf(stderr, "line %d: %s\n", __LINE__, #condition), _exit(99)))

/* Runs the function that the first argument names. */
#define MODE(name) \
    if (!strcmp(argv[1], #name)) { name(argv + 2); return KEEP(0) != 0; }
