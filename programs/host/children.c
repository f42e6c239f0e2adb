#include "known.h"
#include <spawn.h>
#include <sys/syscall.h>

SITE static void child_site(char **args) { for (int i = 0; i < 10; i++) KEEP(malloc(64)); }

static void succeeded(pid_t pid) {
    int status;
    CHECK(waitpid(pid, &status, 0) == pid && status == 0);
}

SITE static void *busy(void *unused) {
    for (;;) free(KEEP(malloc(100)));
}

static void busy_forks(char **args) {
    pthread_t thread;
    for (int i = 0; i < 2; i++) CHECK(!pthread_create(&thread, NULL, busy, NULL));
    void *inherited = KEEP(malloc(1));
    for (int i = 0; i < 20; i++) {
        pid_t pid = fork();
        if (!pid) free(inherited), child_site(args), exit(0);
        succeeded(pid);
    }
}

static void raw_fork(char **args) {
    free(KEEP(malloc(1)));
    pid_t pid = syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0);
    if (!pid) child_site(args), _exit(0);
    succeeded(pid);
}

/* Starts this program in seven ways, each with an environment that lacks the recorder. */
static void launches(char **args) {
    char *self = args[-2], *arguments[] = {self, "marked_child", "a", "b", "c", "d", "e", NULL};
    char *environment[] = {"MARK=1", NULL};
    environ = environment;
    pid_t pid;
    CHECK(!posix_spawn(&pid, self, NULL, NULL, arguments, environment));
    succeeded(pid);
    CHECK(!posix_spawnp(&pid, self, NULL, NULL, arguments, environment));
    succeeded(pid);
    CHECK(execl("/no/such/program", "a", "b", "c", "d", "e", "f", NULL) == -1 && errno == ENOENT);
    for (int way = 0; way < 5; way++) {
        if (!(pid = vfork())) {
            if (way == 0) execve(self, arguments, environment);
            if (way == 1) execvp(self, arguments);
            if (way == 2) execl(self, self, "marked_child", "a", "b", "c", "d", "e", NULL);
            if (way == 3) execle(self, self, "marked_child", "a", "b", "c", "d", "e", NULL, environment);
            if (way == 4) fexecve(open(self, O_RDONLY), arguments, environment);
            _exit(1);
        }
        succeeded(pid);
    }
}

static void marked_child(char **args) {
    CHECK(getenv("MARK") && !strcmp(args[4], "e") && !args[5]);
    child_site(args);
}

static void killed_child(char **args) {
    if (!fork()) child_site(args), raise(SIGKILL);
    wait(NULL);
}

int main(int argc, char **argv) {
    MODE(busy_forks) MODE(raw_fork) MODE(launches) MODE(marked_child) MODE(killed_child)
    return 2;
}
