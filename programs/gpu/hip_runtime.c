/* A stand-in for libamdhip64, compiled against AMD's headers and linked with hip_runtime.map.
 * As the real one does, it calls its own exported functions, and every call sets the last error.
 * With -DOLD it has only the calls of the first releases. */
#define _GNU_SOURCE
#define __HIP_PLATFORM_AMD__
#include <dirent.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <hip/hip_runtime_api.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "stand_in.h"

#define POOL(device) ((hipMemPool_t)(0x2000ull + (device)))
#define OUT(place) ((address *)(place))
#define API(name, parameters, ...) hipError_t name parameters { return last_error = (__VA_ARGS__); }

static __thread int current, last_error;

static int reset(void) {
    for (struct block *b = blocks; b < blocks + 4096; b++)
        if (b->device == current && b->kind <= POOLED) give(b->address);
    return pool_reserved[current] = 0;
}

static int logged(int status) {
    size_t free, total;
    if (status == hipErrorOutOfMemory) hipMemGetInfo(&free, &total);
    return status;
}

API(hipPeekAtLastError, (void), last_error)
hipError_t hipGetLastError(void) { int error = last_error; return last_error = 0, error; }
API(hipInit, (unsigned flags), 0)
API(hipRuntimeGetVersion, (int *out), *out = HIP_VERSION, 0)
API(hipGetDeviceCount, (int *out), *out = 2, 0)
API(hipSetDevice, (int device), current = device, 0)
#ifndef NO_CURRENT_DEVICE
API(hipGetDevice, (int *out), *out = current, 0)
#endif
API(hipDeviceReset, (void), reset())
API(hipMalloc, (void **out, size_t size), logged(take(OUT(out), size, PLAIN, current)))
API(hipFree, (void *block), give((address)block))
API(hipMemGetInfo, (size_t *free, size_t *total), *free = CAPACITY - used(current), *total = CAPACITY, 0)
API(hipDeviceTotalMem, (size_t *out, hipDevice_t device), *out = CAPACITY, 0)
API(hipGetDeviceProperties, (hipDeviceProp_t *out, int device), *out = (hipDeviceProp_t){.totalGlobalMem = CAPACITY}, 0)
API(hipDeviceGetName, (char *out, int len, hipDevice_t device), snprintf(out, len, "Stand-in"), 0)
API(hipHostMalloc, (void **out, size_t size, unsigned flags), take(OUT(out), size, HOST, current))
API(hipHostAlloc, (void **out, size_t size, unsigned flags), hipHostMalloc(out, size, flags))
API(hipHostFree, (void *block), hipFree(block))
API(hipMallocPitch, (void **out, size_t *pitch, size_t width, size_t height),
    *pitch = (width + 511) & ~511ull, take(OUT(out), *pitch * height, PLAIN, current))
API(hipMemAllocPitch, (hipDeviceptr_t *out, size_t *pitch, size_t width, size_t height, unsigned element),
    hipMallocPitch(out, pitch, width, height))
API(hipMemcpy, (void *to, const void *from, size_t size, hipMemcpyKind kind), 0)
API(hipMemcpyHtoD, (hipDeviceptr_t to, void *from, size_t size), hipMemcpy(to, from, size, hipMemcpyHostToDevice))

#ifndef OLD
API(hipStreamSynchronize, (hipStream_t stream), 0)
API(hipDeviceGetPCIBusId, (char *out, int len, int device), snprintf(out, len, "0001:c%d:02.1", device), 0)
API(hipMallocManaged, (void **out, size_t size, unsigned flags), take(OUT(out), size, MANAGED, current))
API(hipHostRegister, (void *block, size_t size, unsigned flags), 0)
API(hipHostUnregister, (void *block), 0)
API(hipDeviceGetDefaultMemPool, (hipMemPool_t *out, int device), *out = POOL(device), 0)
API(hipDeviceGetMemPool, (hipMemPool_t *out, int device), *out = POOL(device), 0)
API(hipMallocAsync, (void **out, size_t size, hipStream_t stream), take(OUT(out), size, POOLED, current))
API(hipMallocFromPoolAsync, (void **out, size_t size, hipMemPool_t pool, hipStream_t stream), take(OUT(out), size, POOLED, pool == POOL(1)))
API(hipFreeAsync, (void *block, hipStream_t stream), give((address)block))
API(hipMemPoolGetAttribute, (hipMemPool_t pool, hipMemPoolAttr attribute, void *out),
    attribute != hipMemPoolAttrReservedMemCurrent || (*(size_t *)out = pool_reserved[pool == POOL(1)], 0))
API(hipPointerGetAttribute, (void *out, hipPointer_attribute attribute, hipDeviceptr_t block),
    attribute != HIP_POINTER_ATTRIBUTE_DEVICE_ORDINAL || (*(int *)out = find((address)block)->device, 0))
/* It fails, so that some query of the recorder's does. */
API(hipThreadExchangeStreamCaptureMode, (hipStreamCaptureMode *mode), hipErrorNotSupported)

/* A handle is the address of a block, and the block goes when the handle does. */
API(hipMemCreate, (hipMemGenericAllocationHandle_t *out, size_t size, const hipMemAllocationProp *p, unsigned long long flags),
    p->location.type != hipMemLocationTypeDevice || take(OUT(out), size, PLAIN, p->location.id))
API(hipMemRelease, (hipMemGenericAllocationHandle_t handle), give((address)handle))
API(hipMemAddressReserve, (void **out, size_t size, size_t alignment, void *hint, unsigned long long flags), *OUT(out) = next_address, next_address += size, 0)
API(hipMemAddressFree, (void *start, size_t size), 0)
API(hipMemMap, (void *start, size_t size, size_t offset, hipMemGenericAllocationHandle_t handle, unsigned long long flags), 0)
API(hipMemUnmap, (void *start, size_t size), 0)
API(hipMemSetAccess, (void *start, size_t size, const hipMemAccessDesc *access, size_t count), 0)
API(hipMemcpy2D, (void *to, size_t to_pitch, const void *from, size_t from_pitch, size_t width, size_t height, hipMemcpyKind kind), 0)

/* A function is a pointer to its own name, and a stub one to "stub of NAME". */
API(hipModuleLoadData, (hipModule_t *out, const void *image), *out = (hipModule_t)1, 0)
API(hipModuleGetFunction, (hipFunction_t *out, hipModule_t module, const char *name), *out = (hipFunction_t)strdup(name), 0)
const char *hipKernelNameRef(const hipFunction_t function) { return (const char *)function; }
const char *hipKernelNameRefByPtr(const void *stub, hipStream_t stream) { return (const char *)stub + 8; }
API(hipModuleLaunchKernel, (hipFunction_t function, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by, unsigned bz, unsigned shared, hipStream_t stream, void **arguments, void **extra), extra != NULL)
API(hipLaunchKernel, (const void *stub, dim3 grid, dim3 block, void **arguments, size_t shared, hipStream_t stream), stream != NULL)

/* ROCm 6 answers from its own symbols. Earlier headers lack this call and its last type. */
#if HIP_VERSION_MAJOR < 6
typedef int hipDriverProcAddressQueryResult;
#endif
API(hipGetProcAddress, (const char *name, void **out, int version, uint64_t flags, hipDriverProcAddressQueryResult *found),
    !(*out = dlsym(dlopen("libamdhip64.so", RTLD_NOW | RTLD_NOLOAD), name)))

/* The kernel's files are played by a folder, which is written afresh at each look. Only a program
 * that is linked to this library sees them. */
static void write_file(const char *path, const char *format, unsigned long long number) {
    char folder[64];
    for (const char *end = path; (end = strchr(end + 1, '/'));) snprintf(folder, end - path + 1, "%s", path), mkdir(folder, 0755);
    int file = creat(path, 0644);
    dprintf(file, format, number);
    close(file);
}

static const char *redirected(const char *path) {
    char own[64];
    if (strncmp(path, "/sys/class/kfd/kfd/", 19)) return path;
    write_file("kfd/topology/nodes/0/gpu_id", "%llu\n", 0);
    write_file("kfd/topology/nodes/0/properties", "location_id %llu\ndomain 0\n", 0);
    for (int device = 0; device < 2; device++) {
        sprintf(own, "kfd/topology/nodes/%d/gpu_id", 2 - device), write_file(own, "%llu\n", 7000 + device);
        sprintf(own, "kfd/topology/nodes/%d/properties", 2 - device);
        write_file(own, "simd_count 4\nlocation_id %llu\ndomain 1\n", 0xc011 + 0x100 * device);
        sprintf(own, "kfd/proc/%d/vram_%d", getpid(), 7000 + device), write_file(own, "%llu\n", used(device));
    }
    return path + 15;
}

DIR *opendir(const char *path) { return fdopendir(openat(AT_FDCWD, redirected(path), O_DIRECTORY)); }
int open64(const char *path, int flags, ...) {
    va_list rest;
    va_start(rest, flags);
    return openat(AT_FDCWD, redirected(path), flags, va_arg(rest, int));
}
#endif
