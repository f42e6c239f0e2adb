/* Keeps 1 MiB, and in each of endless steps takes 8 KiB for each unit of its first argument. */
#include "known.h"

#include "../../include/floodmark.h"

int main(int argc, char **argv) {
    floodmark_v1 api = floodmark_open();
    size_t units = atol(argv[1]);
    if (units > 100) return puts("too many units"), 7;
    KEEP(malloc(1 << 20));
    for (;; usleep(1000)) {
        free(KEEP(malloc(units << 13)));
        api.event(&(floodmark_event){.kind = FLOODMARK_STEP});
    }
}
