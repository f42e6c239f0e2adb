/* Each family of CUDA driver calls once, linked directly. It runs on a real device too.
 * With -DHIP they are HIP's calls. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cuda_api.h"

#define MIB (1ull << 20)
#define OK(call) do { int status = (call); if (status) exit(fprintf(stderr, "%s: %d\n", #call, status)); } while (0)
#define SITE __attribute__((noinline, optimize("no-optimize-sibling-calls")))

static const char KERNEL[] = ".version 7.0\n.target sm_70\n.address_size 64\n.visible .entry tile() { ret; }\n";
static CUdeviceptr plain, pitched, managed, ordered, pooled, mapped;
static void *pinned, *registered;

/* HIP keeps each thread's last error, which recording must not change. */
#ifdef HIP
#define LAST_ERROR_IS(error) OK(hipPeekAtLastError() != error)
#else
#define LAST_ERROR_IS(error)
#endif

SITE void plain_site(void) { OK(cuMemAlloc_v2(&plain, 16 * MIB)); }
SITE void pitched_site(void) { size_t pitch; OK(cuMemAllocPitch_v2(&pitched, &pitch, 1000, 2048, 4)); }
SITE void managed_site(void) { OK(cuMemAllocManaged(&managed, 3 * MIB, 1)); }
SITE void ordered_site(void) { OK(cuMemAllocAsync(&ordered, 5 * MIB, 0)); LAST_ERROR_IS(0); }
SITE void pinned_site(void) { OK(cuMemAllocHost_v2(&pinned, 64 * MIB)); memset(pinned, 1, 64 * MIB); }
SITE void registered_site(void) { OK(cuMemHostRegister_v2(registered = aligned_alloc(4096, 9 * MIB), 9 * MIB, 0)); }
SITE void left_site(void) { CUdeviceptr left; OK(cuMemAlloc_v2(&left, MIB)); }

SITE void pooled_site(void) {
    CUmemoryPool pool;
    OK(cuDeviceGetDefaultMemPool(&pool, 0));
    OK(cuMemAllocFromPoolAsync(&pooled, 7 * MIB, pool, 0));
}

/* Mapped twice and released at once, so only its mappings keep it. */
SITE void virtual_site(void) {
    CUmemAllocationProp properties = {.type = 1, .location = {.type = 1}};
    CUmemAccessDesc access = {.location = {.type = 1}, .flags = 3};
    CUmemGenericAllocationHandle handle;
    OK(cuMemCreate(&handle, 8 * MIB, &properties, 0));
    OK(cuMemAddressReserve(&mapped, 16 * MIB, 0, 0, 0));
    OK(cuMemMap(mapped, 8 * MIB, 0, handle, 0));
    OK(cuMemMap(mapped + 8 * MIB, 8 * MIB, 0, handle, 0));
    OK(cuMemSetAccess(mapped, 16 * MIB, &access, 1));
    OK(cuMemRelease(handle));
    OK(cuMemUnmap(mapped, 8 * MIB));
}

static void copy_and_launch(void) {
    static char pageable[4096];
    CUDA_MEMCPY2D rows = {.srcMemoryType = 2, .srcDevice = pitched, .srcPitch = 1024, .dstMemoryType = 1,
                          .dstHost = pageable, .dstPitch = 100, .WidthInBytes = 100, .Height = 30};
    CUmodule module;
    CUfunction tile;
    OK(cuMemcpyHtoD_v2(plain + 512, pageable, 1000));
    OK(cuMemcpyHtoD_v2(plain, (char *)pinned + 64, 2000));
    OK(cuMemcpyDtoH_v2(registered, plain, 4000));
    OK(cuMemcpy(mapped + 9 * MIB, plain, 8000));
    OK(cuMemcpy2D_v2(&rows));
    OK(cuModuleLoadData(&module, KERNEL));
    OK(cuModuleGetFunction(&tile, module, "tile"));
    for (int i = 0; i < 10; i++) OK(cuLaunchKernel(tile, 1, 1, 1, 32, 1, 1, 1024 << i % 3, 0, 0, 0));
}

static void every_family(void) {
    CUdeviceptr none;
    pitched_site(), managed_site(), ordered_site(), pooled_site(), virtual_site();
    pinned_site(), registered_site(), plain_site(), left_site();
    copy_and_launch();
    OK(cuMemAlloc_v2(&none, 1ull << 50) != 2);
    LAST_ERROR_IS(2);
    OK(cuMemFree_v2(plain + 1) == 0);
    OK(cuMemFree_v2(plain) || cuMemFree_v2(pitched) || cuMemFree_v2(managed));
    OK(cuMemFreeAsync(ordered, 0) || cuMemFreeAsync(pooled, 0) || cuStreamSynchronize(0));
    OK(cuMemUnmap(mapped + 8 * MIB, 8 * MIB) || cuMemFreeHost(pinned) || cuMemHostUnregister(registered));
}

/* Prints the device's two sizes, what is free, and how many blocks of 16 MiB fit. */
static void fill(void) {
    size_t size, free, total, count = 0;
    OK(cuDeviceTotalMem_v2(&size, 0) || cuMemGetInfo_v2(&free, &total));
    while (!cuMemAlloc_v2(&plain, 16 * MIB)) count++;
    LAST_ERROR_IS(2);
#ifdef HIP
    hipDeviceProp_t properties;
    OK(hipGetDeviceProperties(&properties, 0) || properties.totalGlobalMem != size);
#endif
    printf("%llu %llu %llu %zu\n", size / MIB, total / MIB, free / MIB, count);
    exit(1);
}

int main(int count, char **arguments) {
    CUcontext context;
    OK(cuInit(0) || cuDevicePrimaryCtxRetain(&context, 0) || cuCtxSetCurrent(context));
    count > 1 ? fill() : every_family();
    return cuDevicePrimaryCtxRelease_v2(0);
}
