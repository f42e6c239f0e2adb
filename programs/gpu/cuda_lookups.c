/* Finds the driver as libraries do: by a private dlopen, and then through cuGetProcAddress.
 * Built with -DPLUGIN, it is a library that is linked to the driver and loaded late.
 * With -DHIP it does the same with HIP. */
#define _GNU_SOURCE
#include <assert.h>
#include <dlfcn.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cuda_api.h"

#ifdef HIP
#define NAME(cuda, hip) hip
#else
#define NAME(cuda, hip) cuda
#endif
#define ALLOCATE NAME("cuMemAlloc_v2", "hipMalloc")
#define FIND NAME("cuGetProcAddress", "hipGetProcAddress")

#ifdef PLUGIN
int plugin_site(void) {
    CUdeviceptr block;
    return cuMemAlloc_v2(&block, 5000) + 1;
}

/* RTLD_NEXT skips this library's own definition only if dlsym sees who is calling. */
NAME(CUresult cuInit, hipError_t hipInit)(unsigned flags) { return -1; }
int next_is_the_drivers(void) { return ((int (*)(unsigned))dlsym(RTLD_NEXT, NAME("cuInit", "hipInit")))(0) == 0; }
#else
typedef int (*Function)();

/* NVTX's side of its handshake with a tool. */
static Function slots[16], *table[16];
static int module_table(int module, Function ***out, unsigned *len) {
    for (int i = 0; i < 16; i++) table[i] = &slots[i];
    return *out = table, *len = 16, module == 1;
}
static struct { size_t size; Function get; } callbacks = {16, module_table};
static void *export_table(unsigned id) { return id == 1 ? &callbacks : NULL; }

int main(void) {
    CUcontext context;
    CUdeviceptr block;
    Function find, allocate;
    assert(!dlsym(RTLD_DEFAULT, ALLOCATE) && dlerror());
    void *plugin = dlopen("./plugin.so", RTLD_NOW), *driver = dlopen(NAME("libcuda.so.1", "libamdhip64.so"), RTLD_NOW);
    assert(((Function)dlsym(plugin, "next_is_the_drivers"))() && !dlerror());
    assert(!dlsym(RTLD_DEFAULT, ALLOCATE));
#ifdef HIP
    ((Function)dlsym(driver, "hipSetDevice"))(1);
#else
    ((Function)dlsym(driver, "cuDevicePrimaryCtxRetain"))(&context, 1);
    ((Function)dlsym(driver, "cuCtxSetCurrent"))(context);
#endif
    assert(((Function)dlsym(plugin, "plugin_site"))() == 1);

    void *tool = dlopen(getenv("NVTX_INJECTION64_PATH"), RTLD_LAZY);
    assert(((Function)dlsym(tool, "InitializeInjectionNvtx2"))(export_table));
    Function push = slots[9], pop = slots[11];
    push("outer"), push("symbol");
    assert(!((Function)dlsym(driver, ALLOCATE))(&block, 1000ul));
    pop(), push("table");
    ((Function)dlsym(driver, FIND))(FIND, &find, 12000, 0ul, NULL);
    find(NAME("cuMemAlloc", "hipMalloc"), &allocate, 12000, 0ul, NULL);
    assert(!allocate(&block, 2000ul));
    pop(), pop(), pop(), push("per-thread");
    find(NAME("cuMemAllocAsync", "hipMallocAsync"), &allocate, 12000, 2ul, NULL);
    assert(!allocate(&block, 3000ul, NULL));

    if (!fork()) _exit(allocate(&block, 7000ul, NULL));
    wait(NULL);
}
#endif
