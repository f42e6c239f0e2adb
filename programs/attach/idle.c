// usage: idle CALL
// Blocks once in that call, until a line comes or SIGUSR1 is handled, and prints how it returned.
#define _GNU_SOURCE
#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>

static volatile sig_atomic_t handled;
static void on_signal(int number) { handled++; }

static void *read_line(void *unused) {
    getchar();
    return NULL;
}

static int block(const char *call) {
    static const struct timespec hour = {3600};
    char line[8];
    sigset_t set;
    sigemptyset(&set);
    if (!strcmp(call, "read")) return read(0, line, 1);
    if (!strcmp(call, "fgets")) return fgets(line, sizeof line, stdin) ? 1 : -1;
    if (!strcmp(call, "poll")) return poll(&(struct pollfd){0, POLLIN}, 1, 3600000);
    if (!strcmp(call, "nanosleep")) return nanosleep(&hour, NULL);
    if (!strcmp(call, "pause")) return pause();
    if (!strcmp(call, "ppoll")) return ppoll(NULL, 0, NULL, &set);
    if (!strcmp(call, "epoll_wait")) {
        struct epoll_event event = {EPOLLIN};
        int epoll = epoll_create1(0);
        epoll_ctl(epoll, EPOLL_CTL_ADD, 0, &event);
        return epoll_wait(epoll, &event, 1, -1);
    }
    if (!strcmp(call, "sigtimedwait")) return sigtimedwait(&set, NULL, &hour);
    if (!strcmp(call, "sem_wait")) {
        sem_t semaphore;
        sem_init(&semaphore, 0, 0);
        return sem_wait(&semaphore);
    }
    if (!strcmp(call, "recv")) {
        int pair[2];
        socketpair(AF_UNIX, SOCK_STREAM, 0, pair);
        setsockopt(pair[0], SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){3600}, sizeof(struct timeval));
        return recv(pair[0], line, 1, 0);
    }
    pthread_t thread;
    pthread_create(&thread, NULL, read_line, NULL);
    if (!strcmp(call, "pthread_exit")) pthread_exit(NULL);
    return pthread_join(thread, NULL) + 1;
}

int main(int argc, char **argv) {
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = on_signal}, NULL);
    sigset_t before = {0}, after = {0};
    sigaddset(&before, SIGUSR2);
    sigprocmask(SIG_SETMASK, &before, NULL);
    setbuf(stdout, NULL);
    puts("ready");
    errno = 0;
    int result = block(argv[1]), error = errno;
    sigprocmask(SIG_SETMASK, NULL, &after);
    printf("result %d, errno %d, handled %d\n", result, error, handled);
    return memcmp(&before, &after, 8) != 0;
}
