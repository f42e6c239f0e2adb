/* Adds a program's own pools, scopes and steps to the recording of `floodmark run`.
 *
 * There is nothing to link but libdl. Outside a recording, floodmark_open returns a table whose
 * functions do nothing. Every function may be called from any thread. It needs C99 or C++.
 *
 *     floodmark_v1 api = floodmark_open();
 *     floodmark_pool arena = {.kind = FLOODMARK_DEVICE, .coverage = FLOODMARK_COVERS_BLOCKS,
 *                             .name = floodmark_text_of("arena"),
 *                             .device = floodmark_text_of("npu:0")};
 *     uint32_t pool = api.pool(&arena);
 *     floodmark_tag keys = {.label = floodmark_text_of("keys"), .stream = FLOODMARK_UNKNOWN};
 *     uint32_t tag = api.tag(&keys);
 *     api.event(&(floodmark_event){.kind = FLOODMARK_ALLOC, .pool = pool, .tag = tag,
 *                                  .address = address, .size = size});
 *
 * Name a parent when a pool's memory comes from malloc or mmap, so that it is counted once. Define
 * each distinct tag once and keep its id. A block's scope is that of its tag; `scope` marks a
 * stretch of the thread's time, and goes ahead of the scope of PyTorch's tensors. Only `scope`
 * takes a lock or allocates.
 *
 * Without this header, look up floodmark_v1_process, _pool, _tag, _event and _scope with dlsym.
 * Version 1 never changes, and a recorder ignores kinds of event that it does not know.
 *
 * SPDX-License-Identifier: MIT OR Apache-2.0 */
#ifndef FLOODMARK_H
#define FLOODMARK_H

#include <stddef.h>
#include <stdint.h>
#include <string.h>
#ifdef __linux__
#include <dlfcn.h>
#endif

#ifdef __cplusplus
extern "C" {
#endif

/* A figure that is not known. */
#define FLOODMARK_UNKNOWN UINT64_MAX

/* The recorder's own pools, for use as a parent. */
enum { FLOODMARK_HEAP = 1, FLOODMARK_MMAP = 2, FLOODMARK_FILE_MAP = 3 };

/* Kinds of memory. */
enum {
    FLOODMARK_HOST = 1,
    FLOODMARK_PINNED = 2,
    FLOODMARK_DEVICE = 3,
    FLOODMARK_UNIFIED = 4,
    FLOODMARK_SHARED = 5,
    FLOODMARK_TEXTURE = 6,
    FLOODMARK_CONSTANT = 7,
    FLOODMARK_MAPPED = 8
};

/* What a pool's events cover. A figure that rests on a missing fact is reported as unknown. */
enum {
    FLOODMARK_COVERS_ALLOCATIONS = 1,
    FLOODMARK_COVERS_FREES = 2,
    FLOODMARK_COVERS_FAILURES = 4,
    FLOODMARK_COVERS_ADDRESSES = 8, /* they are real, and not just keys */
    FLOODMARK_COVERS_TIMES = 16,
    FLOODMARK_COVERS_PADDING = 32,
    FLOODMARK_COVERS_ACCESSES = 64, /* so a block without one was not used */
    FLOODMARK_COVERS_BLOCKS = 31    /* the first five */
};

/* Roles. */
enum {
    FLOODMARK_PARAMETER = 1,
    FLOODMARK_ACTIVATION = 2,
    FLOODMARK_GRADIENT = 3,
    FLOODMARK_OPTIMIZER_STATE = 4,
    FLOODMARK_CACHE = 5,
    FLOODMARK_SCRATCH = 6,
    FLOODMARK_BACKWARD = 7,
    FLOODMARK_BUFFER = 8
};

/* Kinds of event. Send a release before the real call, and a gain after it. */
enum {
    FLOODMARK_ALLOC = 1,      /* a block became live; `other` is its padding */
    FLOODMARK_EXISTING = 2,   /* as ALLOC, but it adds bytes and is no allocation */
    FLOODMARK_FREE = 3,       /* the block at `address` was freed */
    FLOODMARK_FAILURE = 4,    /* a request failed; `other` is what was free, or UNKNOWN */
    FLOODMARK_RESERVE = 5,    /* a segment was reserved */
    FLOODMARK_RELEASE = 6,    /* a range of segments was given back */
    FLOODMARK_READ = 7,       /* a block was read; `other` is the offset, or UNKNOWN */
    FLOODMARK_WRITE = 8,      /* as READ */
    FLOODMARK_READ_WRITE = 9, /* as READ */
    FLOODMARK_COPY = 10,      /* to `address` from `other`; either pool may be 0 */
    FLOODMARK_CAPACITY = 11,  /* the pool can hold `size` bytes */
    FLOODMARK_STEP = 12,      /* one repeat of the program's loop ended */
    FLOODMARK_OWN = 13,       /* the block belongs to the request `other`, or with 0 to none */
    FLOODMARK_OWNER_END = 14, /* the request `address` completed, was cancelled or panicked, as
                                 `other` is 1, 2 or 3; `size` is its peak, and the tag its name */
    FLOODMARK_EVICTABLE = 15  /* the block can be evicted, or if `other` is 0 no longer can */
};

/* UTF-8 that needs no terminator and is borrowed for the call. A null `start` means none. */
typedef struct {
    const char *start;
    size_t len;
} floodmark_text;

typedef struct {
    const uint64_t *start;
    size_t len;
} floodmark_shape;

typedef struct {
    uint32_t id;       /* 0, or the id of a pool whose coverage has grown */
    uint32_t parent;   /* the older pool that it draws on, or 0 */
    uint32_t kind;     /* FLOODMARK_HOST and so on */
    uint32_t coverage; /* FLOODMARK_COVERS_ bits */
    uint32_t is_heap;  /* nonzero for a general-purpose heap, which earns no findings per block */
    floodmark_text name;
    floodmark_text device; /* "cpu", "cuda:0" and so on */
} floodmark_pool;

/* What describes a block: at most 16 KiB in all. */
typedef struct {
    floodmark_text scope; /* a whole path, such as "blocks.3.mlp" */
    floodmark_text label;
    floodmark_text operation;
    floodmark_text dtype;
    floodmark_shape shape;
    uint64_t stream; /* or FLOODMARK_UNKNOWN */
    uint32_t role;   /* or 0 */
} floodmark_tag;

/* Fields that its kind does not use are 0. It is timed, and its stack taken, in the call. */
typedef struct {
    uint32_t kind;
    uint32_t pool;
    uint32_t tag;        /* or 0 */
    uint32_t other_pool; /* the source's, in a copy */
    uint64_t address;
    uint64_t size;
    uint64_t other;
} floodmark_event;

typedef struct {
    /* This process's number, or 0 if nothing is being recorded. Ids hold until it changes, as it
     * does after fork. */
    uint32_t (*process)(void);
    /* Each returns an id, or 0 on failure. */
    uint32_t (*pool)(const floodmark_pool *);
    uint32_t (*tag)(const floodmark_tag *);
    void (*event)(const floodmark_event *);
    /* Enters a scope on the calling thread or, given NULL, leaves the innermost. */
    void (*scope)(const floodmark_text *);
} floodmark_v1;

static inline floodmark_text floodmark_text_of(const char *text) {
    floodmark_text slice = {text, text ? strlen(text) : 0};
    return slice;
}

static inline uint32_t floodmark_no_process_(void) { return 0; }
static inline uint32_t floodmark_no_pool_(const floodmark_pool *pool) { return (void)pool, 0; }
static inline uint32_t floodmark_no_tag_(const floodmark_tag *tag) { return (void)tag, 0; }
static inline void floodmark_no_event_(const floodmark_event *event) { (void)event; }
static inline void floodmark_no_scope_(const floodmark_text *name) { (void)name; }

static inline void floodmark_find_(void *function, const char *name) {
#ifdef __linux__
    /* The null handle is RTLD_DEFAULT, which has a name only under _GNU_SOURCE. */
    void *found = dlsym(NULL, name);
    if (found) memcpy(function, &found, sizeof found);
#else
    (void)function, (void)name;
#endif
}

/* Finds the recorder. Call it once, and keep the result. */
static inline floodmark_v1 floodmark_open(void) {
    floodmark_v1 api = {floodmark_no_process_, floodmark_no_pool_, floodmark_no_tag_,
                        floodmark_no_event_, floodmark_no_scope_};
    floodmark_find_(&api.process, "floodmark_v1_process");
    floodmark_find_(&api.pool, "floodmark_v1_pool");
    floodmark_find_(&api.tag, "floodmark_v1_tag");
    floodmark_find_(&api.event, "floodmark_v1_event");
    floodmark_find_(&api.scope, "floodmark_v1_scope");
    return api;
}

#ifdef __cplusplus
}
#endif

#endif
