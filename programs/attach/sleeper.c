// One thread waits in five ways in turn, and never allocates.
// After each turn it prints how many waits ever failed or ended early, and the worst delay in ms.
#include <poll.h>
#include <stdio.h>
#include <sys/epoll.h>
#include <sys/select.h>
#include <time.h>
#include <unistd.h>

enum { WAIT_MS = 20 };

static double now_ms(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1e3 + time.tv_nsec / 1e6;
}

static int wait_in(int way, int epoll) {
    switch (way) {
    case 0: return nanosleep(&(struct timespec){0, WAIT_MS * 1000000}, NULL);
    case 1: return poll(NULL, 0, WAIT_MS);
    case 2: return select(0, NULL, NULL, NULL, &(struct timeval){0, WAIT_MS * 1000});
    case 3: return epoll_wait(epoll, &(struct epoll_event){0}, 1, WAIT_MS);
    default: return usleep(WAIT_MS * 1000);
    }
}

int main(void) {
    int epoll = epoll_create1(0), disturbed = 0;
    for (double last = now_ms();;) {
        double longest = 0;
        for (int way = 0; way < 5; way++) {
            int result = wait_in(way, epoll);
            double now = now_ms(), delay = now - last - WAIT_MS;
            disturbed += result != 0 || delay < 0;
            if (delay > longest) longest = delay;
            last = now;
        }
        printf("%d %.1f\n", disturbed, longest);
        fflush(stdout);
    }
}
