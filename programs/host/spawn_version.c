/* Spawns a file that is no program, which only the oldest posix_spawn hands to a shell. */
#define _GNU_SOURCE
#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <spawn.h>
#include <unistd.h>

int main(void) {
    char *arguments[] = {"./text", NULL};
    int file = creat(*arguments, 0755);
    pid_t pid;
    assert(write(file, "true\n", 5) == 5 && !close(file));
    assert(posix_spawn(&pid, *arguments, NULL, NULL, arguments, environ) == ENOEXEC);
    assert(posix_spawnp(&pid, *arguments, NULL, NULL, arguments, environ) == ENOEXEC);
}
