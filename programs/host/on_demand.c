/* Does what each line of its input names, or asks for that many MiB, and answers with a line. */
#include "known.h"

#include <dlfcn.h>

enum { EARLIER = 64, ENTRIES = 4096, ENTRY_BYTES = 8192, MIB = 1 << 20 };
static void *earlier[EARLIER], *entries[ENTRIES];
static int oldest;

static void *touched(size_t size) { return memset(KEEP(malloc(size)), 1, size); }

SITE static void *in_thread(void *unused) { return KEEP(malloc(333)); }

SITE static void known_calls(void) {
    pthread_t thread;
    KEEP(realloc(KEEP(calloc(10, 10)), 1000));
    free(KEEP(strdup(KEEP("allocated within the C library"))));
    KEEP(mmap(NULL, MIB, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    CHECK(!pthread_create(&thread, NULL, in_thread, NULL) && !pthread_join(thread, NULL));
    for (int i = 0; i < EARLIER; i++) free(earlier[i]), earlier[i] = NULL;
}

/* Replaces entries of a cache that is full, or else loses them. */
SITE static void requests(int evicts) {
    for (int i = 0; i < ENTRIES / 2; i++, oldest = (oldest + 1) % ENTRIES) {
        free(KEEP(malloc(100)));
        if (evicts) free(entries[oldest]);
        entries[oldest] = touched(ENTRY_BYTES);
        usleep(100);
    }
}

SITE static void in_fork(void) { KEEP(malloc(444)); }

static void children(void) {
    if (!fork()) in_fork(), _exit(0);
    if (!fork()) execlp("sort", "sort", "/dev/null", NULL), _exit(1);
    while (wait(NULL) > 0) {}
}

static void plugin(const char *path) {
    void *library = dlopen(path, RTLD_LAZY);
    ((void (*)(void))dlsym(library, "work"))();
    dlclose(library);
}

SITE static void on_device(void) {
    void *driver = dlopen("libcuda.so.1", RTLD_NOW), *context, *block;
    int (*get)(), (*set)(), (*allocate)();
    CHECK(driver && !((int (*)())dlsym(driver, "cuInit"))(0));
    get = dlsym(driver, "cuDevicePrimaryCtxRetain"), set = dlsym(driver, "cuCtxSetCurrent");
    allocate = dlsym(driver, "cuMemAlloc_v2");
    CHECK(!get(&context, 0) && !set(context) && !allocate(&block, (size_t)MIB));
}

/* Prints what a recording may have left behind. */
static void state(void) {
    char line[1024];
    int mappings = 0;
    struct sigaction bus;
    Dl_info where;
    FILE *maps = fopen("/proc/self/maps", "r");
    while (fgets(line, sizeof line, maps)) mappings += strstr(line, " rw-s ") != NULL;
    fclose(maps);
    sigaction(SIGBUS, NULL, &bus);
    dladdr(KEEP(realloc), &where);
    printf("%d shared mappings, SIGBUS at %p, realloc in %s", mappings, bus.sa_handler, where.dli_fname);
}

int main(void) {
    char line[64];
    for (int i = 0; i < EARLIER; i++) earlier[i] = touched(MIB / 16);
    for (int i = 0; i < ENTRIES; i++) entries[i] = touched(ENTRY_BYTES);
    while (puts(""), fflush(stdout), scanf("%63s", line) == 1) {
        if (!strcmp(line, "known")) known_calls();
        if (!strcmp(line, "cache")) requests(1);
        if (!strcmp(line, "leak")) requests(0);
        if (!strcmp(line, "children")) children();
        if (!strcmp(line, "device")) on_device();
        if (!strcmp(line, "state")) state();
        if (atol(line)) KEEP(malloc(atol(line) * MIB));
        if (!strcmp(line, "churn")) for (int i = 0; i < 2000000; i++) free(KEEP(malloc(i % 999)));
        if (strstr(line, ".so")) plugin(line);
    }
}
