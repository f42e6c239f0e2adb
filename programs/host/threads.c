/* Threads that end in every way, each way from a function of its own. */
#include "known.h"
#include <semaphore.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#define MIB (1 << 20)

static sem_t began, may_end;
static volatile pid_t latest;

static void *run(void *how) {
    latest = syscall(SYS_gettid);
    sem_post(&began);
    sem_wait(&may_end);
    if (!strcmp(how, "detach")) pthread_detach(pthread_self());
    if (!strcmp(how, "exit")) pthread_exit(how);
    return how;
}

static pthread_attr_t attributes;

/* Inlined, so that its caller is the site. */
static inline __attribute__((always_inline)) pthread_t begin(pthread_attr_t *with, char *how) {
    pthread_t thread;
    CHECK(pthread_create(&thread, with, run, how) == 0);
    sem_wait(&began);
    return thread;
}

/* Lets the latest thread end, and waits until it has. */
static void finish(void) {
    sem_post(&may_end);
    while (syscall(SYS_tgkill, getpid(), latest, 0) == 0) usleep(100);
}

SITE static void joined(void) {
    struct timespec far = {1L << 40};
    for (int way = 0; way < 4; way++) {
        void *result;
        pthread_t thread = begin(&attributes, "exit");
        CHECK(pthread_tryjoin_np(thread, NULL) == EBUSY);
        finish();
        if (way == 0) CHECK(!pthread_join(thread, &result));
        if (way == 1) CHECK(!pthread_tryjoin_np(thread, &result));
        if (way == 2) CHECK(!pthread_timedjoin_np(thread, &result, &far));
        if (way == 3) CHECK(!pthread_clockjoin_np(thread, &result, CLOCK_MONOTONIC, &far));
        CHECK(!strcmp(result, "exit"));
    }
}

SITE static void cancelled(void) {
    pthread_t thread = begin(&attributes, "");
    CHECK(!pthread_cancel(thread) && !pthread_join(thread, NULL));
}

SITE static void detached(void) {
    pthread_detach(begin(&attributes, ""));
    finish();
    pthread_t thread = begin(&attributes, "");
    finish();
    pthread_detach(thread);
    begin(&attributes, "detach");
    finish();
    pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
    begin(&attributes, "exit");
    finish();
}

SITE static void still_running(void) { KEEP(begin(&attributes, "")); }

/* Prints the size that glibc says that it gave. */
SITE static void forgotten(void) {
    pthread_attr_t actual;
    size_t size;
    pthread_getattr_np(begin(NULL, ""), &actual);
    pthread_attr_getstacksize(&actual, &size);
    printf("%zu", size);
    finish();
}

SITE static void supplied(void) {
    static char stack[MIB] __attribute__((aligned(4096)));
    pthread_attr_t own;
    pthread_attr_init(&own);
    pthread_attr_setstack(&own, stack, MIB);
    begin(&own, "");
    finish();
}

SITE static void refused(void) {
    pthread_t thread;
    pthread_attr_setstacksize(&attributes, 1L << 50);
    CHECK(pthread_create(&thread, &attributes, run, "") == EAGAIN);
}

/* No failure of memory. The limit does not bind root. */
SITE static void too_many(void) {
    pthread_t thread;
    if (geteuid() == 0 && setuid(65534)) return;
    CHECK(!setrlimit(RLIMIT_NPROC, &(struct rlimit){0, 0}));
    CHECK(pthread_create(&thread, NULL, run, "") == EAGAIN);
}

int main(void) {
    sem_init(&began, 0, 0);
    sem_init(&may_end, 0, 0);
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, MIB);
    joined();
    cancelled();
    if (fork() == 0) joined(), _exit(0);
    wait(NULL);
    detached();
    forgotten();
    supplied();
    still_running();
    refused();
    too_many();
}
