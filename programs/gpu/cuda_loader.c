/* A stand-in for WSL2's libcuda.so.1, which only loads the real driver and passes calls to it.
 * With -DPROGRAM it is a program that allocates through both. */
#include <assert.h>
#include <dlfcn.h>
#include <stddef.h>

typedef int (*Function)();

#ifdef PROGRAM
int main(void) {
    Function find = dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuGetProcAddress"), function;
    void *context, *first, *second;
    find("cuDevicePrimaryCtxRetain", &function, 12000, 0ul), function(&context, 0);
    find("cuCtxSetCurrent", &function, 12000, 0ul), function(context);
    find("cuMemAlloc", &function, 12000, 0ul);
    assert(!function(&first, 1000ul));
    function = dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuMemAlloc_v2");
    assert(!function(&second, 20000ul));
    find("cuMemFree", &function, 12000, 0ul);
    assert(!function(second));
}
#else
#define PASS_ON(name) \
    int name(size_t a, size_t b, size_t c, size_t d) { return ((Function)dlsym(dlopen("libcuda.so.1.1", RTLD_NOW), #name))(a, b, c, d); }
PASS_ON(cuGetProcAddress)
PASS_ON(cuCtxGetDevice)
PASS_ON(cuMemAlloc_v2)
PASS_ON(cuMemFree_v2)
#endif
