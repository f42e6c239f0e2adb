/* Makes dlsym answer as in glibc 2.28: with no mallinfo2, and with the oldest posix_spawn. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <string.h>

void *dlsym(void *handle, const char *name) {
    void *(*real)(void *, const char *) = dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.34");
    void *oldest = strncmp(name, "posix_spawn", 11) ? NULL : dlvsym(handle, name, "GLIBC_2.2.5");
    return oldest ? oldest : strcmp(name, "mallinfo2") ? real(handle, name) : NULL;
}
