/* What the stand-ins for CUDA and HIP share: two devices of 1 GiB whose memory is never touched.
 * A status is 0, 1 for a bad argument, or 2 when memory has run out. */
#include <sys/mman.h>

typedef unsigned long long address;

#define CAPACITY (1ull << 30)
#define CONTEXT_BYTES (100ull << 20)
#define POOL_GRAIN (32ull << 20)

enum kind { FREE, PLAIN, POOLED, MANAGED, HOST };
static struct block { address address; size_t size; enum kind kind; int device; } blocks[4096];
static address next_address = 0x7000000000;
static size_t pool_reserved[2];

static size_t held(int device, enum kind kind) {
    size_t sum = 0;
    for (struct block *b = blocks; b < blocks + 4096; b++)
        sum += b->kind == kind && b->device == device ? b->size : 0;
    return sum;
}

static size_t used(int device) { return CONTEXT_BYTES + held(device, PLAIN) + pool_reserved[device]; }

static struct block *find(address at) {
    for (struct block *b = blocks; b < blocks + 4096; b++)
        if (b->address == at && (b->kind != FREE || !at)) return b;
    return NULL;
}

static int take(address *out, size_t size, enum kind kind, int device) {
    if (!size) return 1;
    if (kind <= POOLED && size > CAPACITY - used(device)) return 2;
    *out = kind == HOST ? (address)mmap(0, size, 3, MAP_SHARED | MAP_ANONYMOUS, -1, 0) : next_address;
    next_address += (size + 511) & ~511ull;
    *find(0) = (struct block){*out, size, kind, device};
    while (held(device, POOLED) > pool_reserved[device]) pool_reserved[device] += POOL_GRAIN;
    return 0;
}

static int give(address at) {
    struct block *b = at ? find(at) : NULL;
    if (!b) return 1;
    if (b->kind == HOST) munmap((void *)at, b->size);
    *b = (struct block){0};
    return 0;
}
