// An allocator for one thread, to link in or preload. It aborts if it is entered twice.
#include <stdlib.h>

void *__libc_calloc(size_t, size_t);
extern void (*volatile inside_allocator)(void) __attribute__((weak));

static volatile int is_locked;

__attribute__((noipa)) static void *allocate(size_t size) {
    if (is_locked++) abort();
    if (&inside_allocator && inside_allocator) inside_allocator();
    for (volatile int i = 0; i < 200; i++) {}
    void *block = __libc_calloc(1, size);
    is_locked--;
    return block;
}

// These end in jumps, so they have no frames of their own.
void *malloc(size_t size) { return allocate(size); }
void *calloc(size_t count, size_t size) { return allocate(count * size); }
