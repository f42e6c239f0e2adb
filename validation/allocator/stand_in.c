/* Just enough of the CUDA runtime for PyTorch's own caching allocator to run without a GPU.
 *
 * The card has STAND_IN_BYTES of memory (default 1 GiB). Kernels do nothing, so tensors hold
 * no meaningful values, and there are no streams, graphs or expandable segments.
 * build_stand_in.sh adds every other function that PyTorch imports, as one that succeeds.
 */
#include <cuda_runtime_api.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum { HEADER_BYTES = 4096, PROCESSORS = 16, THREADS = 1024 };

static _Atomic size_t used_bytes;
static _Thread_local cudaError_t last_error;
static int any_handle;

static size_t card_bytes(void) {
    const char *text = getenv("STAND_IN_BYTES");
    return text ? strtoull(text, NULL, 10) : 1 << 30;
}

/* The page before each allocation holds its size. */
cudaError_t cudaMalloc(void **address, size_t size) {
    if (used_bytes + size > card_bytes()) return last_error = cudaErrorMemoryAllocation;
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    char *header = mmap(NULL, HEADER_BYTES + size, PROT_READ | PROT_WRITE, flags, -1, 0);
    if (header == MAP_FAILED) abort();
    *(size_t *)header = size;
    used_bytes += size;
    *address = header + HEADER_BYTES;
    return cudaSuccess;
}

cudaError_t cudaFree(void *address) {
    if (!address) return cudaSuccess;
    size_t *header = (size_t *)((char *)address - HEADER_BYTES);
    used_bytes -= *header;
    munmap(header, HEADER_BYTES + *header);
    return cudaSuccess;
}

cudaError_t cudaMemGetInfo(size_t *free_bytes, size_t *total_bytes) {
    *total_bytes = card_bytes();
    *free_bytes = *total_bytes - used_bytes;
    return cudaSuccess;
}

cudaError_t cudaGetLastError(void) {
    cudaError_t error = last_error;
    last_error = cudaSuccess;
    return error;
}

cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t size, enum cudaMemcpyKind kind,
                            cudaStream_t stream) {
    if (kind != cudaMemcpyDeviceToDevice) memmove(to, from, size);
    return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(struct cudaDeviceProp *properties, int device) {
    *properties = (struct cudaDeviceProp){
        .name = "stand-in",
        .totalGlobalMem = card_bytes(),
        .major = 8,
        .warpSize = 32,
        .multiProcessorCount = PROCESSORS,
        .maxThreadsPerBlock = THREADS,
        .maxThreadsPerMultiProcessor = 2 * THREADS,
        .maxBlocksPerMultiProcessor = 32,
        .maxThreadsDim = {THREADS, THREADS, THREADS},
        .maxGridSize = {0x7fffffff, 0xffff, 0xffff},
        .sharedMemPerBlock = 48 << 10,
        .regsPerBlock = 64 << 10,
        .regsPerMultiprocessor = 64 << 10,
    };
    return cudaSuccess;
}

cudaError_t cudaFuncGetAttributes(struct cudaFuncAttributes *attributes, const void *kernel) {
    *attributes = (struct cudaFuncAttributes){
        .maxThreadsPerBlock = THREADS, .ptxVersion = 80, .binaryVersion = 80};
    return cudaSuccess;
}

/* A function that succeeds once it has filled in its results. */
#define ANSWER(signature, ...) \
    signature {                \
        __VA_ARGS__;           \
        return 0;              \
    }

ANSWER(cudaError_t cudaGetDeviceCount(int *count), *count = 1)
ANSWER(cudaError_t cudaGetDevice(int *device), *device = 0)
ANSWER(cudaError_t cudaDriverGetVersion(int *version), *version = CUDART_VERSION)
ANSWER(cudaError_t cudaDeviceGetStreamPriorityRange(int *low, int *high), *low = 0, *high = -1)
ANSWER(cudaError_t cudaStreamIsCapturing(cudaStream_t s, enum cudaStreamCaptureStatus *status),
       *status = cudaStreamCaptureStatusNone)
ANSWER(cudaError_t cudaDeviceGetAttribute(int *value, enum cudaDeviceAttr name, int device),
       *value = name == cudaDevAttrMultiProcessorCount ? PROCESSORS : THREADS)
ANSWER(cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(
           int *blocks, const void *kernel, int threads, size_t shared, unsigned flags),
       *blocks = 2)
ANSWER(int cuInit(unsigned flags), (void)flags)
ANSWER(int cuCtxGetCurrent(void **context), *context = &any_handle)
ANSWER(int cuDevicePrimaryCtxGetState(int device, unsigned *flags, int *active),
       *flags = 0, *active = 1)
ANSWER(int cublasCreate_v2(void **handle), *handle = &any_handle)
ANSWER(int cublasGetMathMode(void *handle, int *mode), *mode = 0)
ANSWER(int cublasLtMatmulAlgoGetHeuristic(void *handle, void *operation, void *a, void *b, void *c,
                                          void *d, void *preference, int wanted, void *result,
                                          int *found),
       memset(result, 0, 96), *found = 1)
