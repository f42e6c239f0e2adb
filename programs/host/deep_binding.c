/* Loads ./plugin.so, which is this file with -DPLUGIN, with RTLD_DEEPBIND: ./program [lazy]
 * With -DALLOCATOR it is a malloc for the plugin alone, which prints a letter for each call. */
#define _GNU_SOURCE
#include <assert.h>
#include <dlfcn.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#if defined ALLOCATOR
void *malloc(size_t size) { return write(1, "m", 1), (void *)16; }
void free(void *block) { write(1, "f", 1); }
#elif defined PLUGIN
static void *volatile blocks[3];
__attribute__((constructor)) static void early_site(void) { blocks[0] = malloc(1 << 20); }
void plugin_site(void) {
    free(blocks[1] = malloc(30 << 20));
    blocks[2] = mmap(NULL, 2 << 20, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}
#else
int main(int count, char **arguments) {
    void *plugin = dlopen("./plugin.so", RTLD_DEEPBIND | (count > 1 ? RTLD_LAZY : RTLD_NOW));
    assert(plugin && !dlerror());
    ((void (*)(void))dlsym(plugin, "plugin_site"))();
    return dlclose(plugin);
}
#endif
