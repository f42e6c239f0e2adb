/* The CUDA driver's names, for the calls of HIP that do the same. */
#define __HIP_PLATFORM_AMD__
#include <hip/hip_runtime_api.h>

typedef unsigned long long CUdeviceptr;
typedef int CUcontext;
typedef hipMemPool_t CUmemoryPool;
typedef hipModule_t CUmodule;
typedef hipFunction_t CUfunction;
typedef hipMemAllocationProp CUmemAllocationProp;
typedef hipMemAccessDesc CUmemAccessDesc;
typedef hipMemGenericAllocationHandle_t CUmemGenericAllocationHandle;
typedef struct {
    int srcMemoryType, dstMemoryType;
    CUdeviceptr srcDevice;
    void *dstHost;
    size_t srcPitch, dstPitch, WidthInBytes, Height;
} CUDA_MEMCPY2D;

#define AT(address) ((void *)(address))
#define cuInit hipInit
#define cuDevicePrimaryCtxRetain(context, device) (*(context) = device, 0)
#define cuCtxSetCurrent hipSetDevice
#define cuDevicePrimaryCtxRelease_v2(device) hipDeviceReset()
#define cuStreamSynchronize hipStreamSynchronize
#define cuDeviceTotalMem_v2 hipDeviceTotalMem
#define cuMemGetInfo_v2 hipMemGetInfo
#define cuDeviceGetDefaultMemPool hipDeviceGetDefaultMemPool
#define cuMemAlloc_v2(out, size) hipMalloc(AT(out), size)
#define cuMemAllocPitch_v2(out, ...) hipMemAllocPitch(AT(out), __VA_ARGS__)
#define cuMemAllocManaged(out, ...) hipMallocManaged(AT(out), __VA_ARGS__)
#define cuMemAllocAsync(out, ...) hipMallocAsync(AT(out), __VA_ARGS__)
#define cuMemAllocFromPoolAsync(out, ...) hipMallocFromPoolAsync(AT(out), __VA_ARGS__)
#define cuMemAllocHost_v2(out, size) hipHostAlloc(out, size, 0)
#define cuMemFree_v2(block) hipFree(AT(block))
#define cuMemFreeAsync(block, stream) hipFreeAsync(AT(block), stream)
#define cuMemFreeHost hipHostFree
#define cuMemHostRegister_v2 hipHostRegister
#define cuMemHostUnregister hipHostUnregister
#define cuMemCreate hipMemCreate
#define cuMemRelease hipMemRelease
#define cuMemAddressReserve(out, ...) hipMemAddressReserve(AT(out), __VA_ARGS__)
#define cuMemMap(start, ...) hipMemMap(AT(start), __VA_ARGS__)
#define cuMemSetAccess(start, ...) hipMemSetAccess(AT(start), __VA_ARGS__)
#define cuMemUnmap(start, size) hipMemUnmap(AT(start), size)
#define cuMemcpy(to, from, size) hipMemcpy(AT(to), AT(from), size, hipMemcpyDefault)
#define cuMemcpyHtoD_v2(to, from, size) hipMemcpyHtoD(AT(to), from, size)
#define cuMemcpyDtoH_v2(to, from, size) hipMemcpy(to, AT(from), size, hipMemcpyDeviceToHost)
#define cuMemcpy2D_v2(it) hipMemcpy2D((it)->dstHost, (it)->dstPitch, AT((it)->srcDevice), (it)->srcPitch, \
                                      (it)->WidthInBytes, (it)->Height, hipMemcpyDeviceToHost)
#define cuModuleLoadData hipModuleLoadData
#define cuModuleGetFunction hipModuleGetFunction

/* The largest launch goes as a compiled one does, by the kernel's stub. */
#define cuLaunchKernel(kernel, gx, gy, gz, bx, by, bz, shared, stream, arguments, extra) \
    ((shared) < 4096 ? hipModuleLaunchKernel(kernel, gx, gy, gz, bx, by, bz, shared, stream, arguments, extra) \
                     : hipLaunchKernel("stub of tile", (dim3){gx, gy, gz}, (dim3){bx, by, bz}, arguments, shared, stream))
