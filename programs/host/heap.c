#include "known.h"
#include <sys/resource.h>

static volatile size_t huge = (size_t)1 << 60;

/* Ten blocks that add up to 1023 bytes, and one of none. */
SITE static void family(char **args) {
    void *aligned;
    errno = EDOM;
    CHECK(!posix_memalign(&aligned, 64, 1));
    void *blocks[] = {
        aligned, malloc(2), calloc(2, 2), realloc(NULL, 8), reallocarray(NULL, 4, 4),
        aligned_alloc(32, 32), memalign(128, 64), valloc(128), pvalloc(256), malloc(512), malloc(0),
    };
    for (int i = 0; i < 11; i++) free(KEEP(blocks[i]));
    free(NULL);
    CHECK(errno == EDOM);
}

SITE static void resizes(char **args) {
    void *block = KEEP(realloc(KEEP(malloc(100)), 5000)), *unset;
    CHECK(!KEEP(realloc(block, huge)) && errno == ENOMEM);
    CHECK(!KEEP(malloc(huge)) && !KEEP(calloc(huge, huge)));
    CHECK(posix_memalign(&unset, 64, huge) == ENOMEM);
    CHECK(posix_memalign(&unset, 3, 8) == EINVAL);
    CHECK(!KEEP(realloc(KEEP(malloc(7)), 0)));
}

enum { RACERS = 4, ROUNDS = 100000 };
static void *_Atomic passed[8];

/* With no thread cache and one arena, an address freed by one thread goes straight to another. */
SITE static void *racer(void *seed) {
    uint64_t state = (uint64_t)seed;
    for (int i = 0; i < ROUNDS; i++) {
        state = state * 6364136223846793005 + 1442695040888963407;
        void *block = __atomic_exchange_n(&passed[state >> 61], NULL, __ATOMIC_ACQ_REL);
        block = realloc(block, 16 + (state >> 40) % 300);
        free(__atomic_exchange_n(&passed[state >> 61], block, __ATOMIC_ACQ_REL));
    }
    return NULL;
}

static void race(char **args) {
    pthread_t threads[RACERS];
    for (long i = 0; i < RACERS; i++) CHECK(!pthread_create(&threads[i], NULL, racer, (void *)i));
    for (int i = 0; i < RACERS; i++) pthread_join(threads[i], NULL);
    for (int i = 0; i < 8; i++) free(passed[i]);
}

static pthread_key_t key;

/* Sets the key again, so that it runs in every round of destructors that glibc allows. */
SITE static void destructor(void *block) {
    free(block);
    pthread_setspecific(key, KEEP(malloc(24)));
}

static void *short_lived(void *unused) {
    pthread_setspecific(key, malloc(8));
    return NULL;
}

static void thread_exits(char **args) {
    pthread_key_create(&key, destructor);
    for (int i = 0; i < 500; i++) {
        pthread_t thread;
        CHECK(!pthread_create(&thread, NULL, short_lived, NULL));
        pthread_join(thread, NULL);
    }
}

/* Closes every descriptor, leaves its folder, and can open no more. */
SITE static void isolated(char **args) {
    closefrom(0);
    CHECK(!chdir("/"));
    CHECK(open("/dev/null", O_RDONLY) == 0);
    CHECK(!setrlimit(RLIMIT_NOFILE, &(struct rlimit){0, 0}));
    for (int i = 0; i < 1000000; i++) free(KEEP(malloc(32)));
}

/* Publishes in a file how many calls have returned: `threads` counters for each kind. */
static volatile uint64_t *counters;

SITE static void *counted(void *index) {
    for (uint64_t i = 1; i < 2000000000; i++) {
        void *block = KEEP(malloc(16 + i % 200));
        counters[16 * (long)index] = i;
        free(block);
        counters[16 * (long)index + 1] = i;
    }
    return NULL;
}

static void until_killed(char **args) {
    counters = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, open(args[0], O_RDWR), 0);
    CHECK(counters != MAP_FAILED);
    pthread_t thread;
    if (args[1]) CHECK(!pthread_create(&thread, NULL, counted, (void *)1));
    counted(0);
}

/* Kills the floodmark that started it, and carries on. */
SITE static void orphaned(char **args) {
    kill(getppid(), SIGKILL);
    for (int i = 0; i < 300000; i++) free(KEEP(malloc(32)));
    CHECK(write(1, "finished\n", 9) == 9);
}

/* Stops the floodmark that started it for a while. */
SITE static void stalled(char **args) {
    for (int i = 0; i < 900000; i++) {
        if (i % 300000 == 0 && i) kill(getppid(), i == 300000 ? SIGSTOP : SIGCONT);
        free(KEEP(malloc(32)));
    }
}

static void fragmented(char **args) {
    enum { COUNT = 30000 };
    static char *large[COUNT];
    for (int i = 0; i < COUNT; i++) {
        large[i] = memset(KEEP(malloc(4000)), 1, 4000);
        KEEP(malloc(16));
    }
    for (int i = 0; i < COUNT; i++) free(large[i]);
    usleep(200000);
}

/* Takes memory as a statically linked allocator may: without the C library. */
static void hidden(char **args) {
    memset(KEEP(sbrk(120 << 20)), 1, 120 << 20);
    usleep(200000);
}

#ifndef STATIC_MIB
#define STATIC_MIB 1
#endif

static void tables(char **args) {
    static char table[STATIC_MIB << 20];
    memset(KEEP(table), 1, sizeof table);
    usleep(200000);
}

/* Maps its arena through the C library, as a statically linked mimalloc does. */
SITE static void mi_reserve(char **args) {
    memset(mmap(NULL, 1 << 30, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), 1, 120 << 20);
    usleep(1000);
}

static void healthy(char **args) {
    for (int i = 0; i < 30000; i++) KEEP(memset(KEEP(malloc(4000)), 1, 4000));
    usleep(200000);
}

int main(int argc, char **argv) {
    MODE(family) MODE(resizes) MODE(race) MODE(thread_exits) MODE(isolated) MODE(until_killed)
    MODE(orphaned) MODE(stalled) MODE(fragmented) MODE(hidden) MODE(mi_reserve) MODE(healthy)
    MODE(tables)
    return 2;
}
