// usage: stuck PLACE [spare]
// Waits for a line in a place or a state where it must not be made to load a library.
// With `spare`, another thread waits in a safe place.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <limits.h>
#include <link.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

// An allocator of the tests calls this while it holds its lock, if it is set.
void (*volatile inside_allocator)(void);

__attribute__((noinline)) void await_line(void) {
    char byte;
    write(1, "ready\n", 6);
    read(0, &byte, 1);
    write(1, "done\n", 5);
}

static int visit(struct dl_phdr_info *module, size_t size, void *data) {
    await_line();
    return 1;
}

static void *await_and_exit(void *unused) {
    volatile char used[32 << 10];
    used[0] = 0;
    await_line();
    exit(0);
}

static void *rest(void *unused) {
    for (;;) pause();
}

static void on_coroutine(char *stack, size_t size) {
    ucontext_t home, away;
    getcontext(&away);
    away.uc_stack = (stack_t){.ss_sp = stack, .ss_size = size};
    away.uc_link = &home;
    makecontext(&away, await_line, 0);
    swapcontext(&home, &away);
}

static void from_generated_code(void) {
#ifdef __aarch64__
    // str x30, [sp, #-16]!; blr x0; ldr x30, [sp], #16; ret
    static const unsigned code[] = {0xf81f0ffe, 0xd63f0000, 0xf84107fe, 0xd65f03c0};
#else
    // push rax; call rdi; pop rax; ret
    static const char code[] = "\x50\xff\xd7\x58\xc3";
#endif
    char *page = mmap(NULL, sizeof code, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    __builtin___clear_cache(page, (char *)memcpy(page, code, sizeof code) + sizeof code);
    ((void (*)(void (*)(void)))page)(await_line);
}

// The stack is the top of a larger block, so the mappings overstate it.
static void on_small_stack(void) {
    pthread_t thread;
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    size_t size = PTHREAD_STACK_MIN > 64 << 10 ? PTHREAD_STACK_MIN : 64 << 10;
    pthread_attr_setstack(&attributes, (char *)malloc(1 << 20) + (1 << 20) - size, size);
    pthread_create(&thread, &attributes, await_and_exit, NULL);
    pthread_exit(NULL);
}

static void write_too_much(void) {
    static char bytes[4 << 20];
    int ends[2];
    pipe(ends);
    write(1, "ready\n", 6);
    write(ends[1], bytes, sizeof bytes);
    abort();
}

static void add_filter(void) {
    struct sock_filter allow = BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW);
    prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
    prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){1, &allow});
}

int main(int argc, char **argv) {
    pthread_t spare;
    char own_stack[256 << 10];
    if (argc > 2) pthread_create(&spare, NULL, rest, NULL);
#define IS(place) !strcmp(argv[1], place)
    if (IS("handler")) signal(SIGUSR1, (sighandler_t)await_line), raise(SIGUSR1);
    if (IS("dl_iterate_phdr")) dl_iterate_phdr(visit, NULL);
    if (IS("fork")) pthread_atfork(await_line, NULL, NULL), fork();
    if (IS("constructor")) dlopen("./constructor.so", RTLD_NOW);
    if (IS("coroutine")) on_coroutine(malloc(1 << 20), 1 << 20);
    if (IS("inner_coroutine")) on_coroutine(own_stack, sizeof own_stack);
    if (IS("generated")) from_generated_code();
    if (IS("small_stack")) on_small_stack();
    if (IS("write")) write_too_much();
    if (IS("malloc")) inside_allocator = await_line, argv[0] = malloc(1);
    if (IS("undumpable")) prctl(PR_SET_DUMPABLE, 0), await_line();
    if (IS("filter")) add_filter(), await_line();
    if (IS("strict")) prctl(PR_SET_SECCOMP, SECCOMP_MODE_STRICT), await_line(), syscall(SYS_exit, 0);
    return 0;
}
