/* Leaks for 20 steps, in the way that the first argument names. With a second, ends in SIGKILL. */
#include "known.h"
#include <poll.h>

enum { STEPS = 20, STEP_BYTES = 512 << 10 };

struct node { struct node *next; char *payload; };
struct vector { char **items; size_t count, capacity; };

SITE char *payload(size_t size) {
    char *block = malloc(size);
    for (size_t at = 0; at + 32 <= size; at += 4096) strcpy(block + at, "correct horse battery staple");
    return block;
}

SITE struct node *prepend(struct node *next) {
    struct node *node = malloc(sizeof *node);
    *node = (struct node){next, payload(STEP_BYTES)};
    return node;
}

SITE void append(struct vector *vector, char *item) {
    if (vector->count == vector->capacity) {
        vector->capacity = 2 * vector->capacity + 1;
        vector->items = realloc(vector->items, vector->capacity * sizeof item);
    }
    vector->items[vector->count++] = item;
}

/* A request's own work, which leaves pointers all over the stack and the freed memory. */
SITE void work(void) {
    char *scratch[16];
    for (int i = 0; i < 16; i++) scratch[i] = KEEP(calloc(1, 100 + 40 * i));
    for (int i = 0; i < 16; i++) free(scratch[i]);
    CHECK(poll(NULL, 0, 10) == 0);
}

#define EACH_STEP for (int step = 0; step < STEPS; step++, work())

static void finish(char **arguments) {
    if (*arguments) raise(SIGKILL);
}

SITE void static_list(char **arguments) {
    static struct node *recent;
    EACH_STEP recent = prepend(recent);
    finish(arguments);
}

char *table[STEPS * 50];

SITE void static_array(char **arguments) {
    EACH_STEP for (int i = 0; i < 50; i++) table[step * 50 + i] = payload(STEP_BYTES / 50);
    finish(arguments);
}

struct vector history;

/* Only an aligned address inside each block is kept. */
SITE void interior(char **arguments) {
    EACH_STEP append(&history, payload(STEP_BYTES) + 64);
    finish(arguments);
}

char **first_view, **second_view;
struct vector arenas;

/* Two statics point into the middle of the array that a third owns. */
SITE void shared_arena(char **arguments) {
    append(&arenas, calloc(STEPS, sizeof(char *)));
    char **arena = (char **)arenas.items[0];
    first_view = arena + 1, second_view = arena + 2;
    EACH_STEP arena[step] = payload(STEP_BYTES);
    finish(arguments);
}

/* The list's head is likely to be in a register alone. */
SITE void local_list(char **arguments) {
    struct node *head = NULL;
    EACH_STEP head = prepend(head);
    finish(arguments);
    KEEP(head);
}

SITE void local_vector(char **arguments) {
    struct vector kept = {};
    EACH_STEP append(&kept, payload(STEP_BYTES));
    finish(arguments);
}

__thread struct vector scratchpad;

SITE void thread_variable(char **arguments) {
    EACH_STEP append(&scratchpad, payload(STEP_BYTES));
    finish(arguments);
}

static void in_thread(void *function, void *argument) {
    pthread_t thread;
    CHECK(!pthread_create(&thread, NULL, function, argument) && !pthread_join(thread, NULL));
}

SITE void worker(char **arguments) { in_thread(local_vector, arguments); }

SITE void fill(struct vector **vector) {
    EACH_STEP append(*vector, payload(STEP_BYTES));
    *vector = NULL;
}

/* The vector is a local of a thread that sleeps in a call that a signal would interrupt. */
SITE void sleeping_owner(char **arguments) {
    struct vector kept = {}, *volatile shared = &kept;
    pthread_t thread;
    CHECK(!pthread_create(&thread, NULL, (void *)fill, (void *)&shared));
    while (shared) CHECK(poll(NULL, 0, 50) == 0);
    finish(arguments);
}

char *volatile parcel;

SITE void *produce(void *unused) {
    EACH_STEP for (parcel = payload(STEP_BYTES); parcel;) usleep(100);
    return NULL;
}

SITE char **new_array(void) { return calloc(STEPS, sizeof(char *)); }
SITE void wipe_stack(void) { explicit_bzero(KEEP(__builtin_alloca(1 << 14)), 1 << 14); }

#ifdef __aarch64__
#define KEPT_REGISTER "x28"
#else
#define KEPT_REGISTER "r15"
#endif

/* The array's only pointer is in a register of a thread that sleeps while another scans. */
SITE void register_owner(char **arguments) {
    pthread_t thread;
    CHECK(!pthread_create(&thread, NULL, produce, NULL));
    register char **kept __asm__(KEPT_REGISTER) = new_array();
    wipe_stack();
    for (int step = 0; step < STEPS; step++) {
        while (!parcel) poll(NULL, 0, 5);
        __asm__ volatile("" : "+r"(kept));
        kept[step] = parcel, parcel = NULL;
    }
    finish(arguments);
}

SITE void lost(char **arguments) {
    EACH_STEP KEEP(payload(STEP_BYTES));
    finish(arguments);
}

SITE void lost_in_worker(char **arguments) { in_thread(lost, arguments); }

SITE void tagged(char **arguments) {
    EACH_STEP table[step] = payload(STEP_BYTES) + (0x2aul << 56);
    finish(arguments);
}

uintptr_t arena_page;

/* The program finds its mapping by arithmetic, and gives back both ends of it. An inner call makes
 * it, so that no register keeps its address. */
SITE void mapping(char **arguments) {
    size_t page = PAGE;
    if (!arguments) {
        char *start = mmap(NULL, 3 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        munmap(start, page), munmap(start + 2 * page, page);
        arena_page = (uintptr_t)start / page + 1;
        return;
    }
    mapping(NULL);
    wipe_stack();
    EACH_STEP {
        char *block = payload(STEP_BYTES);
        ((char **)(*(volatile uintptr_t *)&arena_page * page))[step + 1] = block;
    }
    finish(arguments);
}

/* Each mapping's end is never given back, and nothing points to it. */
SITE void lost_mappings(char **arguments) {
    int flags = MAP_PRIVATE | MAP_ANONYMOUS;
    EACH_STEP munmap(mmap(NULL, 2 * STEP_BYTES, PROT_READ | PROT_WRITE, flags, -1, 0), STEP_BYTES);
}

char *volatile buffer;

/* A static's buffer is made of memory that a copy of the vector has just given back. */
SITE void leftovers(char **arguments) {
    struct vector kept = {};
    EACH_STEP {
        append(&kept, payload(STEP_BYTES));
        free(buffer);
        char **copy = malloc(1000);
        memcpy(copy + 2, kept.items, kept.count * sizeof *copy);
        free(KEEP(copy));
        buffer = malloc(1000);
        CHECK(((char **)KEEP(buffer))[2] == kept.items[0]);
    }
    finish(arguments);
}

/* Each block passes through a queue, which never clears its slots. */
SITE void queue(char **arguments) {
    struct vector kept = {};
    EACH_STEP append(&kept, table[step] = payload(STEP_BYTES));
    finish(arguments);
}

struct vector *sessions;

/* The child's blocks hang from one that it inherited. */
SITE void forked(char **arguments) {
    sessions = calloc(1, sizeof *sessions);
    if (fork()) return (void)wait(NULL);
    EACH_STEP append(sessions, payload(STEP_BYTES));
    finish(arguments);
}

static volatile int is_over;

SITE void *churn(void *unused) {
    for (unsigned turn = 0; !is_over; turn++) {
        struct vector batch = {};
        for (int i = 0; i < 40; i++) append(&batch, payload(64 + turn % 7 * 30000));
        char *pages = mmap(NULL, 1 << 16, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        pages = mremap(pages, 1 << 16, 1 << 17, MREMAP_MAYMOVE);
        char *guarded = valloc(2 * PAGE);
        CHECK(!mprotect(guarded, PAGE, PROT_NONE) && !munmap(pages, 1 << 17));
        for (int i = 0; i < 40; i++) free(batch.items[i]);
        CHECK(!mprotect(guarded, PAGE, PROT_READ | PROT_WRITE));
        free(guarded), free(batch.items);
        if (turn % 64 == 0 && !fork()) _exit(!payload(4 << 20));
        for (int status; wait(&status) > 0;) CHECK(status == 0);
    }
    return NULL;
}

static void beside_churn(void (*function)(char **), char **arguments) {
    pthread_t threads[3];
    for (int i = 0; i < 3; i++) CHECK(!pthread_create(&threads[i], NULL, churn, NULL));
    function(arguments);
    is_over = 1;
    for (int i = 0; i < 3; i++) pthread_join(threads[i], NULL);
}

SITE void steady(char **arguments) { EACH_STEP free(KEEP(payload(STEP_BYTES))); }
SITE void busy(char **arguments) { beside_churn(static_list, arguments); }
SITE void busy_and_steady(char **arguments) { beside_churn(steady, arguments); }

/* A million blocks are there before the leak begins. */
SITE void crowded(char **arguments) {
    struct node *head = NULL;
    for (int i = 0; i < 1000000; i++) {
        struct node *node = malloc(sizeof *node);
        node->next = head, head = node;
    }
    static_list(arguments);
    KEEP(head);
}

int main(int argc, char **argv) {
    MODE(static_list) MODE(static_array) MODE(interior) MODE(local_list) MODE(local_vector)
    MODE(thread_variable) MODE(worker) MODE(sleeping_owner) MODE(lost) MODE(lost_in_worker)
    MODE(tagged) MODE(mapping) MODE(leftovers) MODE(queue) MODE(forked) MODE(busy)
    MODE(busy_and_steady) MODE(crowded) MODE(register_owner) MODE(lost_mappings) MODE(shared_arena)
    return 2;
}
