// Four threads sort, allocate, map and hand blocks to each other without pause.
// Ten times a second it prints a round's checksum, and the longest round in ms since the last line.
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>

enum { THREADS = 4, BLOCKS = 200, MAPPED_BYTES = 1 << 16 };

static void *_Atomic handed_over;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static double longest, printed;

static double now_ms(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1e3 + time.tv_nsec / 1e6;
}

static int compare(const void *a, const void *b) { return **(int **)a - **(int **)b; }

static double one_round(void) {
    unsigned seed = 1;
    int *blocks[BLOCKS];
    double *sums = mmap(NULL, MAPPED_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    for (int i = 0; i < BLOCKS; i++) {
        blocks[i] = malloc(4 + rand_r(&seed) % 500);
        *blocks[i] = rand_r(&seed) % 1000;
        if (i % 3 == 0) blocks[i] = realloc(blocks[i], 4 + rand_r(&seed) % 5000);
    }
    qsort(blocks, BLOCKS, sizeof *blocks, compare);
    for (int i = 0; i < BLOCKS; i++) {
        for (int j = 1; j < 100; j++) sums[i + 1] += (sums[i] + *blocks[i]) / (j * 100.0);
        free(atomic_exchange(&handed_over, blocks[i]));
    }
    double checksum = sums[BLOCKS];
    munmap(sums, MAPPED_BYTES);
    return checksum;
}

static void *work(void *unused) {
    for (double last = now_ms(), first = one_round();;) {
        double checksum = one_round(), now = now_ms();
        pthread_mutex_lock(&lock);
        if (now - last > longest) longest = now - last;
        if (now - printed > 100 || checksum != first) {
            printf("%a %.1f\n", checksum, longest);
            fflush(stdout);
            printed = now, longest = 0;
        }
        pthread_mutex_unlock(&lock);
        last = now;
    }
}

int main(void) {
    pthread_t thread;
    for (int i = 1; i < THREADS; i++) pthread_create(&thread, NULL, work, NULL);
    work(NULL);
}
