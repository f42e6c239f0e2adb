// Carries what looks like mimalloc, and keeps 64 MiB in it. Prints the sum of the blocks' offsets.
//
// -DLOOPS makes mi_free jump into its own first bytes. -DRENAMED gives the entry points other names.
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

#ifdef RENAMED
#define mi_malloc_aligned mi_new_version_of_malloc
#endif

__thread volatile int _mi_heap_default;
char *arena;
size_t used;

// Its first instruction is relative to its own address, and so must change when it is moved.
#ifdef __aarch64__
__asm__(".text\n.p2align 4\n.type mi_malloc, @function\nmi_malloc:\n"
        "adrp x16, aligned\nldr x16, [x16, :lo12:aligned]\nmov x1, #16\nbr x16\n.size mi_malloc, . - mi_malloc\n"
        ".p2align 4\n.type mi_free, @function\nmi_free:\n"
#ifdef LOOPS
        "lsr x0, x0, #16\ncbnz x0, mi_free\n"
#endif
        "cbnz x0, 1f\ncbz x0, 1f\nbrk #0\n1: ret\n.size mi_free, . - mi_free\n.p2align 4\n");
#else
__asm__(".text\n.p2align 4\n.type mi_malloc, @function\nmi_malloc:\n"
        "cmpq $0, arena(%rip)\nmov $16, %esi\njmp *aligned(%rip)\n.size mi_malloc, . - mi_malloc\n"
        ".p2align 4\n.type mi_free, @function\nmi_free:\n"
#ifdef LOOPS
        "xor %eax, %eax\n1: inc %eax\ncmp $3, %eax\njne 1b\n"
#endif
        "ret\n.size mi_free, . - mi_free\n.p2align 4\n");
#endif
void *mi_malloc(size_t), mi_free(void *);

__attribute__((noipa)) void *mi_malloc_aligned(size_t size, size_t alignment) {
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    if (!arena) arena = mmap(0, 1 << 30, PROT_READ | PROT_WRITE, flags, -1, 0);
    if (_mi_heap_default) madvise(arena, alignment, MADV_DONTNEED);
    used += size;
    return arena + used - size;
}
void *(*aligned)(size_t, size_t) = mi_malloc_aligned;

int main(void) {
    size_t sum = 0;
    for (int step = 0; step < 64; step++) {
        mi_free(mi_malloc(4096));
        char *block = memset(mi_malloc(1 << 20), 1, 1 << 20);
        sum += block - arena;
    }
    printf("%zu\n", sum);
}
