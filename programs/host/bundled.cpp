// Makes known calls to an allocator that is linked in statically, from threads and after a fork.
#include <cstdio>
#include <cstdlib>
#include <new>
#include <sys/wait.h>
#include <thread>
#include <unistd.h>
#include <vector>

#define NOINLINE extern "C" __attribute__((noinline))
static void *volatile kept[4][8];
static volatile size_t too_much = size_t(1) << 60;

// Seven calls allocate, and 1,000 + 2,000 + 3,000 + 4,096 + 5,000 + 6,000 bytes stay.
NOINLINE void each_call(int thread) {
    void *aligned = nullptr;
    kept[thread][0] = malloc(1000);
    kept[thread][1] = calloc(20, 100);
    kept[thread][2] = malloc(10);
    kept[thread][2] = realloc(kept[thread][2], 3000);
    if (posix_memalign(&aligned, 256, 4096) == 0) kept[thread][3] = aligned;
    kept[thread][4] = new char[5000];
    kept[thread][5] = operator new(6000, std::align_val_t(64));
}

NOINLINE void churn() {
    for (int round = 0; round < 10000; round++) {
        char *volatile block = new char[round % 900 + 1];
        delete[] block;
        void *volatile other = malloc(round % 5000 + 1);
        free(other);
    }
}

NOINLINE bool throws() {
    try {
        kept[0][6] = new char[too_much];
    } catch (const std::bad_alloc &) {
        return true;
    }
    return false;
}

int main() {
    printf("throws: %d\n", throws());
    std::vector<std::thread> threads;
    for (int thread = 0; thread < 3; thread++)
        threads.emplace_back([thread] { churn(), each_call(thread); });
    for (auto &thread : threads) thread.join();
    fflush(stdout);
    if (fork() == 0) {
        free(kept[0][0]);
        each_call(3);
        _exit(0);
    }
    wait(nullptr);
}
