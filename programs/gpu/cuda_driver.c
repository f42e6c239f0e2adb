/* A stand-in for libcuda.so.1 and for NVML. It has no types of its own, so the same file can be
 * checked against NVIDIA's headers.
 * MPS in the environment makes the process a client of an MPS server, which NVML lists under its
 * own id if MPS is "listed". */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cuda_api.h"
#include "stand_in.h"

#define CONTEXT(device) ((CUcontext)(0x1000ull + (device)))
#define POOL(device) ((CUmemoryPool)(0x2000ull + (device)))

static int retained[2];
static __thread CUcontext current;

static int device_of(CUcontext context) { return (size_t)context & 1; }

static CUresult end_context(int device) {
    for (struct block *b = blocks; b < blocks + 4096; b++)
        if (b->device == device && b->kind != POOLED) give(b->address);
    return retained[device] = 0;
}

CUresult cuInit(unsigned flags) { return 0; }
CUresult cuDriverGetVersion(int *out) { return *out = 13000, 0; }
CUresult cuDeviceGetCount(int *out) { return *out = 2, 0; }
CUresult cuDeviceGet(CUdevice *out, int ordinal) { return *out = ordinal, 0; }
CUresult cuDeviceGetName(char *out, int len, CUdevice d) { return snprintf(out, len, "Stand-in"), 0; }
CUresult cuDeviceGetPCIBusId(char *out, int len, CUdevice d) { return snprintf(out, len, "%d", d), 0; }
CUresult cuDeviceGetAttribute(int *out, CUdevice_attribute a, CUdevice d) { return *out = 1, 0; }
CUresult cuDeviceTotalMem_v2(size_t *out, CUdevice d) { return *out = CAPACITY, 0; }
CUresult cuDeviceGetDefaultMemPool(CUmemoryPool *out, CUdevice d) { return *out = POOL(d), 0; }
CUresult cuDevicePrimaryCtxRetain(CUcontext *out, CUdevice d) { return retained[d]++, *out = CONTEXT(d), 0; }
CUresult cuDevicePrimaryCtxRelease_v2(CUdevice d) { return --retained[d] ? 0 : end_context(d); }
CUresult cuDevicePrimaryCtxReset_v2(CUdevice d) { return end_context(d); }
CUresult cuDevicePrimaryCtxGetState(CUdevice d, unsigned *flags, int *active) { return *active = retained[d] > 0, 0; }
CUresult cuCtxDestroy_v2(CUcontext context) { return end_context(device_of(context)); }
CUresult cuCtxSetCurrent(CUcontext context) { return current = context, 0; }
CUresult cuCtxGetCurrent(CUcontext *out) { return *out = current, 0; }
CUresult cuCtxGetDevice(CUdevice *out) { return current ? *out = device_of(current), 0 : 201; }
CUresult cuStreamSynchronize(CUstream stream) { return 0; }
CUresult cuMemGetInfo_v2(size_t *free, size_t *total) { return *free = CAPACITY - used(device_of(current)), *total = CAPACITY, 0; }

CUresult cuMemAlloc_v2(CUdeviceptr *out, size_t size) { return take(out, size, PLAIN, device_of(current)); }
CUresult cuMemAllocManaged(CUdeviceptr *out, size_t size, unsigned flags) { return take(out, size, MANAGED, device_of(current)); }
CUresult cuMemAllocAsync(CUdeviceptr *out, size_t size, CUstream s) { return take(out, size, POOLED, device_of(current)); }
CUresult cuMemAllocAsync_ptsz(CUdeviceptr *out, size_t size, CUstream s) { return take(out, size, POOLED, device_of(current)); }
CUresult cuMemAllocFromPoolAsync(CUdeviceptr *out, size_t size, CUmemoryPool pool, CUstream s) { return take(out, size, POOLED, pool == POOL(1)); }
CUresult cuMemAllocHost_v2(void **out, size_t size) { return take((CUdeviceptr *)out, size, HOST, device_of(current)); }
CUresult cuMemHostAlloc(void **out, size_t size, unsigned flags) { return take((CUdeviceptr *)out, size, HOST, device_of(current)); }
CUresult cuMemAllocPitch_v2(CUdeviceptr *out, size_t *pitch, size_t width, size_t height, unsigned element) {
    *pitch = (width + 511) & ~511ull;
    return take(out, *pitch * height, PLAIN, device_of(current));
}
CUresult cuMemFree_v2(CUdeviceptr address) { return give(address); }
CUresult cuMemFreeAsync(CUdeviceptr address, CUstream s) { return give(address); }
CUresult cuMemFreeAsync_ptsz(CUdeviceptr address, CUstream s) { return give(address); }
CUresult cuMemFreeHost(void *address) { return give((CUdeviceptr)address); }
CUresult cuMemHostRegister_v2(void *address, size_t size, unsigned flags) { return 0; }
CUresult cuMemHostUnregister(void *address) { return 0; }

/* A handle is the address of a block, and the block goes when the handle does. */
CUresult cuMemCreate(CUmemGenericAllocationHandle *out, size_t size, const CUmemAllocationProp *p, unsigned long long flags) { return take(out, size, PLAIN, p->location.id); }
CUresult cuMemRelease(CUmemGenericAllocationHandle handle) { return give(handle); }
CUresult cuMemAddressReserve(CUdeviceptr *out, size_t size, size_t alignment, CUdeviceptr hint, unsigned long long flags) { return *out = next_address, next_address += size, 0; }
CUresult cuMemAddressFree(CUdeviceptr address, size_t size) { return 0; }
CUresult cuMemMap(CUdeviceptr address, size_t size, size_t offset, CUmemGenericAllocationHandle handle, unsigned long long flags) { return 0; }
CUresult cuMemUnmap(CUdeviceptr address, size_t size) { return 0; }
CUresult cuMemSetAccess(CUdeviceptr address, size_t size, const CUmemAccessDesc *access, size_t count) { return 0; }

CUresult cuMemPoolGetAttribute(CUmemoryPool pool, CUmemPool_attribute attribute, void *out) {
    if (attribute != CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT) return 1;
    return *(size_t *)out = pool_reserved[pool == POOL(1)], 0;
}

CUresult cuPointerGetAttribute(void *out, CUpointer_attribute attribute, CUdeviceptr address) {
    struct block *b = address ? find(address) : NULL;
    if (b && attribute == CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL) return *(int *)out = b->device, 0;
    if (b && attribute == CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE) return *(CUmemoryPool *)out = POOL(b->device), 0;
    return 1;
}

CUresult cuMemcpy(CUdeviceptr to, CUdeviceptr from, size_t size) { return 0; }
CUresult cuMemcpyHtoD_v2(CUdeviceptr to, const void *from, size_t size) { return 0; }
CUresult cuMemcpyDtoH_v2(void *to, CUdeviceptr from, size_t size) { return 0; }
CUresult cuMemcpyDtoD_v2(CUdeviceptr to, CUdeviceptr from, size_t size) { return 0; }
CUresult cuMemcpyHtoDAsync_v2(CUdeviceptr to, const void *from, size_t size, CUstream s) { return 0; }
CUresult cuMemcpy2D_v2(const CUDA_MEMCPY2D *copy) { return 0; }

/* A function is a pointer to its own name. A launch checks its last argument, which is on the stack. */
CUresult cuFuncGetName(const char **out, CUfunction function) { return *out = (const char *)function, 0; }
CUresult cuModuleLoadData(CUmodule *out, const void *image) { return *out = (CUmodule)1, 0; }
CUresult cuModuleGetFunction(CUfunction *out, CUmodule module, const char *name) { return *out = (CUfunction)strdup(name), 0; }
CUresult cuLaunchKernel(CUfunction function, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by, unsigned bz, unsigned shared, CUstream s, void **parameters, void **extra) { return extra != NULL; }

static CUresult look_up(const char *name, void **out, int version, cuuint64_t flags) {
    const char *suffixes[] = {"_v2_ptsz", "_ptsz", "_v2", ""};
    int is_old = version < (strcmp(name, "cuGetProcAddress") ? 3020 : 12000) || !strcmp(name, "cuCtxGetDevice");
    Dl_info own_file;
    void *self = (dladdr(look_up, &own_file), dlopen(own_file.dli_fname, RTLD_NOW | RTLD_NOLOAD));
    /* The real driver hands out addresses from a table of its own, whatever its symbols say. */
    void *own[][2] = {{"cuMemAlloc_v2", cuMemAlloc_v2}, {"cuMemAllocAsync", cuMemAllocAsync}, {"cuMemAllocAsync_ptsz", cuMemAllocAsync_ptsz}, {"cuMemFree_v2", cuMemFree_v2}};
    for (int i = is_old ? 3 : flags & 2 ? 0 : 2; i < 4; i++) {
        char full[128];
        snprintf(full, sizeof full, "%s%s", name, suffixes[i]);
        for (int j = 0; j < 4; j++)
            if (!strcmp(full, own[j][0])) return *out = own[j][1], 0;
        if ((*out = dlsym(self, full))) return 0;
    }
    return 500;
}

CUresult cuGetProcAddress(const char *name, void **out, int version, cuuint64_t flags) { return look_up(name, out, version, flags); }
CUresult cuGetProcAddress_v2(const char *name, void **out, int version, cuuint64_t flags, CUdriverProcAddressQueryResult *found) {
    CUresult missing = look_up(name, out, version, flags);
    if (found) *found = missing != 0;
    return 0;
}

struct process { unsigned pid; unsigned long long used; unsigned instances[2]; };
int nvmlInit_v2(void) { return 0; }
int nvmlDeviceGetHandleByPciBusId_v2(const char *id, size_t *out) { return *out = id[0] - '0', 0; }
int nvmlDeviceGetComputeRunningProcesses_v3(size_t device, unsigned *count, struct process *out) {
    out[0] = (struct process){1, 300 << 20};
    out[1] = (struct process){getpid(), used(device)};
    return *count = getenv("MPS") ? 1 : 2, 0;
}
int nvmlDeviceGetMPSComputeRunningProcesses_v3(size_t device, unsigned *count, struct process *out) {
    const char *mps = getenv("MPS");
    *out = (struct process){mps && !strcmp(mps, "listed") ? getpid() : 2, used(device)};
    return *count = mps != NULL, 0;
}
