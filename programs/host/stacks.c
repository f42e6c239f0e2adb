#include "known.h"
#include <alloca.h>
#include <dlfcn.h>
#include <execinfo.h>
#include <setjmp.h>
#include <sys/time.h>
#include <ucontext.h>

SITE static void leaf(void) { KEEP(malloc(1)); }
SITE static void left(void) { leaf(); KEEP(0); }
SITE static void right(void) { leaf(); KEEP(0); }

SITE static void recurse(int depth) {
    if (depth > 1) recurse(depth - 1); else leaf();
    KEEP(0);
}

static void deep(char **args) { recurse(atoi(args[0])); }

/* The sizes put the inner frames at the same addresses under different callers. */
SITE static void variable(int size) { KEEP(alloca(size)); leaf(); KEEP(0); }
SITE static void shallow_caller(void) { variable(512); KEEP(0); }
SITE static void padded_caller(int size) { KEEP(alloca(size)); variable(512 - size); KEEP(0); }

/* Both alignment and a variable size make gcc describe the frame with an expression. */
SITE static void realigned(int size, int b, int c, int d, int e, int f, int on_stack) {
    _Alignas(64) char fixed[64];
    KEEP(fixed), KEEP(alloca(size + on_stack));
    leaf();
    KEEP(0);
}

static void allocas(char **args) {
    for (int size = 0; size < 512; size += 16) {
        shallow_caller();
        padded_caller(size);
        realigned(size, 0, 0, 0, 0, 0, 0);
    }
}

static ucontext_t scheduler, coroutine;

SITE static void coroutine_body(void) {
    for (;;) {
        right();
        swapcontext(&coroutine, &scheduler);
    }
}

static void coroutines(char **args) {
    for (int i = 0; i < 50; i++) {
        size_t size = 32 << 10;
        char *stack = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        getcontext(&coroutine);
        coroutine.uc_stack = (stack_t){.ss_sp = stack, .ss_size = size};
        makecontext(&coroutine, coroutine_body, 0);
        for (int j = 0; j < 4; j++) {
            swapcontext(&scheduler, &coroutine);
            left();
        }
        munmap(stack, size);
    }
}

static volatile int handled;

/* A size of its own, whose cache the interrupted calls do not touch. */
SITE static void handler(int signal) {
    free(KEEP(malloc(400)));
    handled++;
}

SITE static void interrupted(void) { free(KEEP(malloc(16))); KEEP(0); }

/* Most signals land inside the recorder's hooks. Prints how often each function allocated. */
static void signals(char **args) {
    static char alternate[64 << 10];
    if (args[0]) sigaltstack(&(stack_t){.ss_sp = alternate, .ss_size = sizeof alternate}, NULL);
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = handler, .sa_flags = SA_ONSTACK}, NULL);
    long calls = 1;
    interrupted();
    raise(SIGALRM);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 200}, {0, 200}}, NULL);
    for (; handled < 500; calls++) interrupted();
    signal(SIGALRM, SIG_IGN);
    printf("%d %ld\n", handled, calls);
}

static jmp_buf target;
SITE static void jumper(void) { left(); longjmp(target, 1); }

static void jumps(char **args) {
    for (volatile int i = 0; i < 100; i++)
        if (!setjmp(target)) jumper(); else right();
}

/* Calls `function` from code with no unwind information, and from code whose information
 * points into unmapped memory. */
void undescribed(void (*function)(void)), misdescribed(void (*function)(void));
#ifdef __aarch64__
__asm__(".text\n"
        ".type undescribed, @function\n"
        "undescribed: stp x29, x30, [sp, #-16]!; blr x0; ldp x29, x30, [sp], #16; ret\n"
        ".size undescribed, . - undescribed\n"
        ".type misdescribed, @function\n"
        "misdescribed: .cfi_startproc; stp x29, x30, [sp, #-16]!; mov x29, #0x7ffffffff000\n"
        ".cfi_def_cfa x29, 16; .cfi_offset x30, -8\n"
        "blr x0; ldp x29, x30, [sp], #16; ret; .cfi_endproc\n"
        ".size misdescribed, . - misdescribed\n");
#else
__asm__(".text\n"
        ".type undescribed, @function\n"
        "undescribed: push %rbp; call *%rdi; pop %rbp; ret\n"
        ".size undescribed, . - undescribed\n"
        ".type misdescribed, @function\n"
        "misdescribed: .cfi_startproc; push %rbp; movabs $0x7ffffffff000, %rbp; .cfi_def_cfa %rbp, 16\n"
        "call *%rdi; pop %rbp; ret; .cfi_endproc\n"
        ".size misdescribed, . - misdescribed\n");
#endif

static void bad_unwind_info(char **args) {
    undescribed(left);
    misdescribed(right);
}

/* Loads each library in turn, by a name that only this program's RUNPATH can find. */
static void plugins(char **args) {
    void *first_address = NULL;
    for (; *args; args++) {
        void *library = dlopen(*args, RTLD_NOW);
        CHECK(library);
        void (*work)(void) = dlsym(library, "work");
        Dl_info info;
        CHECK(dladdr(work, &info));
        first_address = first_address ? first_address : info.dli_fbase;
        CHECK(info.dli_fbase == first_address);
        work();
        dlclose(library);
    }
}

int main(int argc, char **argv) {
    MODE(deep) MODE(allocas) MODE(coroutines) MODE(signals) MODE(jumps) MODE(bad_unwind_info)
    MODE(plugins)
    return 2;
}
