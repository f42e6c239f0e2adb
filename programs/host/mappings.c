#include "known.h"

enum { READ_WRITE = PROT_READ | PROT_WRITE, ANONYMOUS = MAP_PRIVATE | MAP_ANONYMOUS };

/* Each function leaves a known number of bytes live. */

SITE static char *holed(void) { /* 10 pages, less 1 at the front, 2 inside and 3 overlaid */
    char *start = mmap(NULL, 10 * PAGE, READ_WRITE, ANONYMOUS, -1, 0);
    CHECK(!munmap(start, 1) && !munmap(start + 3 * PAGE, 2 * PAGE));
    CHECK(munmap(start + 1, 5 * PAGE) == -1 && errno == EINVAL);
    return start;
}

SITE static void overlay(char *start) { /* 3 pages */
    KEEP(mmap(start + 6 * PAGE, 3 * PAGE, READ_WRITE, ANONYMOUS | MAP_FIXED, -1, 0));
}

SITE static char *reserved(void) { /* none */
    return KEEP(mmap(NULL, 1ul << 30, PROT_NONE, ANONYMOUS, -1, 0));
}

SITE static void committed(char *start) { /* 5 pages */
    CHECK(!mprotect(start + PAGE, 3 * PAGE, READ_WRITE) && !mprotect(start, 5 * PAGE, READ_WRITE));
}

SITE static void grown(void) { /* 100 pages */
    char *start = mmap(NULL, PAGE, READ_WRITE, ANONYMOUS, -1, 0);
    CHECK(mremap(start, PAGE, 100 * PAGE, MREMAP_MAYMOVE) != MAP_FAILED);
}

SITE static void file(const char *path) { /* 5000 bytes, of the file-map pool */
    char *start = mmap(NULL, 100, PROT_READ, MAP_PRIVATE, open(path, O_RDONLY), 0);
    CHECK(mremap(start, 100, 5000, MREMAP_MAYMOVE) != MAP_FAILED);
}

int main(int argc, char **argv) {
    overlay(holed());
    committed(reserved());
    grown();
    file(argv[0]);
    CHECK(mmap(NULL, 1ul << 60, READ_WRITE, ANONYMOUS, -1, 0) == MAP_FAILED && errno == ENOMEM);
}
