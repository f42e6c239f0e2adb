/* A PyTorch whose private functions have changed. With -DCORE it is libc10, with -DOPERATIONS
 * libtorch_cpu, and otherwise a program that makes 300 tensors of 1,000 floats, and
 * given "too-large" asks for one that is. Given a number, it makes tiny ones until
 * an address space of that many KiB is full.
 * The allocator reports to the old function only with -DREPORTS, and has it only with -DHAS_IT.
 * -DLACKS_FREE leaves out its counterpart, and -DOLD gives EMPTY its name in PyTorch 2.1.
 * With -DIMPORTS the program first takes 64 MiB that is no tensor. */
#include <stdlib.h>
#include <sys/resource.h>

#define REPORT _ZN3c1025ProfiledCPUMemoryReporter3NewEPvm
#define FAIL _ZN3c1025ProfiledCPUMemoryReporter11OutOfMemoryEm
#ifdef OLD
#define EMPTY _ZN2at6detail13empty_genericEN3c108ArrayRefIlEEPNS1_9AllocatorENS1_14DispatchKeySetENS1_10ScalarTypeENS1_8optionalINS1_12MemoryFormatEEE
#else
#define EMPTY _ZN2at6detail13empty_genericEN3c108ArrayRefIlEEPNS1_9AllocatorENS1_14DispatchKeySetENS1_10ScalarTypeESt8optionalINS1_12MemoryFormatEE
#endif
#define STRIDED _ZN2at6detail21empty_strided_genericEN3c108ArrayRefIlEES3_PNS1_9AllocatorENS1_14DispatchKeySetENS1_10ScalarTypeE
enum { CPU = 1, FLOAT = 6 };

void *storage(size_t size);
/* Too large for registers, so it is returned in memory as a C++ object is. */
typedef struct { void *storage, *unused[2]; } Tensor;
Tensor EMPTY(long *sizes, long rank, void *allocator, long keys, long dtype);

#if defined CORE
#ifdef HAS_IT
void REPORT(void *reporter, void *block, size_t size) {}
void FAIL(void *reporter, size_t size) {}
#ifndef LACKS_FREE
void _ZN3c1025ProfiledCPUMemoryReporter6DeleteEPv(void *reporter, void *block) {}
#endif
#endif
void *storage(size_t size) {
    void *block = malloc(size);
#ifdef REPORTS
    block ? REPORT(NULL, block, size) : FAIL(NULL, size);
#endif
    return block;
}
#elif defined OPERATIONS
void STRIDED(void) {}
Tensor EMPTY(long *sizes, long rank, void *allocator, long keys, long dtype) {
    return (Tensor){storage(4 * sizes[0] * (rank == 2 ? sizes[1] : 1))};
}
#else
int main(int argc, char **argv) {
    Tensor tensor;
#ifdef IMPORTS
    void *volatile imports = malloc(64 << 20);
#endif
    for (int i = 0; i < 300; i++) tensor = EMPTY((long[]){1000}, 1, NULL, CPU, FLOAT);
    if (argc > 1 && atol(argv[1])) {
        setrlimit(RLIMIT_AS, &(struct rlimit){atol(argv[1]) << 10, atol(argv[1]) << 10});
        for (long n = 0; tensor.storage; n++) tensor = EMPTY((long[]){1 + n % 50}, 1, NULL, CPU, FLOAT);
        return 0;
    }
    if (argc > 1) tensor = EMPTY((long[]){1L << 40, 32000}, 2, NULL, CPU, FLOAT);
}
#endif
