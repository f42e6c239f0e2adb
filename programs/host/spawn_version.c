/* Spawns a file that is no program, which only the oldest posix_spawn hands to a shell.
 * With -DOLD_LOADER it is a library whose dlsym gives that version, as glibc's did before 2.36. */
#define _GNU_SOURCE
#include <assert.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <spawn.h>
#include <string.h>
#include <unistd.h>

#ifdef OLD_LOADER
void *dlsym(void *handle, const char *name) {
    void *(*real)(void *, const char *) = dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.34");
    void *oldest = strncmp(name, "posix_spawn", 11) ? NULL : dlvsym(handle, name, "GLIBC_2.2.5");
    return oldest ? oldest : real(handle, name);
}
#else
int main(void) {
    char *arguments[] = {"./text", NULL};
    int file = creat(*arguments, 0755);
    pid_t pid;
    assert(write(file, "true\n", 5) == 5 && !close(file));
    assert(posix_spawn(&pid, *arguments, NULL, NULL, arguments, environ) == ENOEXEC);
    assert(posix_spawnp(&pid, *arguments, NULL, NULL, arguments, environ) == ENOEXEC);
}
#endif
