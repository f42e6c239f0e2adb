/* Takes over 4 GiB from two arenas and from mappings, untouched, and prints glibc's own figure. */
#include <malloc.h>
#include <pthread.h>
#include <stdio.h>

static void *take(void *unused) {
    void *volatile block;
    for (int i = 0; i < 500; i++) block = malloc(i % 100 ? 100000 : 1 << 29);
    return NULL;
}

int main(void) {
    pthread_t thread;
    setvbuf(stdout, NULL, _IONBF, 0);
    pthread_create(&thread, NULL, take, NULL);
    pthread_join(thread, NULL);
    take(NULL);
    printf("%zu", mallinfo2().arena + mallinfo2().hblkhd);
}
