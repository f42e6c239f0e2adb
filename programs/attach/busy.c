// usage: busy WORK [THREADS]
// Does that work without pause until SIGUSR1 comes. Aborts if its state is ever disturbed.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fenv.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

static volatile sig_atomic_t stopping;
static void on_signal(int number) { stopping |= number == SIGUSR1; }

// Spins with known values in the general, vector and x87 registers, the flags and the red zone.
// Returns zero if all are still there.
long hold_registers(long has_avx);
__asm__(".intel_syntax noprefix\n"
        ".text\n"
        "hold_registers: .cfi_startproc\n"
        ".irp r, rbx, rbp, r12, r13, r14, r15\n"
        "  push \\r; .cfi_adjust_cfa_offset 8; .cfi_rel_offset \\r, 0\n"
        ".endr\n"
        "mov [rsp - 16], rdi\n"
        ".set value, 100\n"
        ".irp r, rax, rbx, rdx, rsi, rdi, rbp, r8, r9, r10, r11, r12, r13, r14, r15\n"
        "  mov \\r, value; .set value, value + 1\n"
        ".endr\n"
        "mov [rsp - 8], rax; mov [rsp - 128], rax; fild qword ptr [rsp - 8]; movq xmm7, rax\n"
        "cmp qword ptr [rsp - 16], 0; je 1f; vinsertf128 ymm7, ymm7, xmm7, 1\n"
        "1: mov ecx, 1000000; stc; std\n"
        "2: loop 2b\n"
        "jnc 4f\n"
        ".set value, 100\n"
        ".irp r, rax, rbx, rdx, rsi, rdi, rbp, r8, r9, r10, r11, r12, r13, r14, r15\n"
        "  cmp \\r, value; jne 4f; .set value, value + 1\n"
        ".endr\n"
        "mov rsi, rsp; lodsb; cmp rsi, rsp; ja 4f; mov eax, 100\n"
        "cmp [rsp - 8], rax; jne 4f; cmp [rsp - 128], rax; jne 4f\n"
        "fistp qword ptr [rsp - 24]; cmp [rsp - 24], rax; jne 4f\n"
        "cmp qword ptr [rsp - 16], 0; je 3f; vextractf128 xmm7, ymm7, 1\n"
        "3: movq rdx, xmm7; sub rax, rdx; jmp 5f\n"
        "4: mov eax, 1\n"
        "5: cld\n"
        ".irp r, r15, r14, r13, r12, rbp, rbx\n"
        "  pop \\r; .cfi_adjust_cfa_offset -8; .cfi_restore \\r\n"
        ".endr\n"
        "ret; .cfi_endproc\n"
        ".att_syntax\n");

static void registers(void) {
    *(volatile int *)&errno = ENOTTY;
    if (hold_registers(__builtin_cpu_supports("avx"))) abort();
    if (*(volatile int *)&errno != ENOTTY || fegetround() != FE_TONEAREST) abort();
    if (__builtin_ia32_stmxcsr() & 0x6000) abort();
}

// The blocks are too large for the thread's cache, so each call takes the arena's lock.
static void allocate(void) {
    char *volatile blocks[16];
    for (int i = 0; i < 16; i++) (blocks[i] = calloc(1, 2000 + 700 * i))[0] = i;
    for (int i = 0; i < 16; i++) {
        if (blocks[i][0] != i) abort();
        free(blocks[i]);
    }
}

static void fill(void) {
    static __thread char *volatile block;
    if (!block) block = malloc(16 << 20);
    memset(block, 1, 16 << 20);
}

static void load(void) {
    dlclose(dlopen("libresolv.so.2", RTLD_NOW));
    for (volatile int i = 0; i < 10000; i++) {}
}

static void spawn(void) {
    int status;
    if (!fork()) _exit(7);
    if (wait(&status) < 0 || status != 7 << 8) abort();
}

static void *run(void *work) {
    // This makes the compiler realign the stack, which its unwind information must describe.
    _Alignas(64) volatile char aligned[64];
    volatile char sized[stopping + 1];
    while (!stopping) {
        aligned[0] = sized[0] = 0;
        ((void (*)(void))work)();
    }
    return NULL;
}

int main(int argc, char **argv) {
    const char *names[] = {"registers", "timer", "allocate", "fill", "load", "spawn"};
    void *works[] = {registers, registers, allocate, fill, load, spawn};
    int chosen = 0, count = argc > 2 ? atoi(argv[2]) : 0;
    while (strcmp(names[chosen], argv[1])) chosen++;
    signal(SIGUSR1, on_signal);
    signal(SIGALRM, on_signal);
    if (!strcmp(argv[1], "timer")) setitimer(ITIMER_REAL, &(struct itimerval){{0, 200}, {0, 200}}, NULL);
    pthread_t threads[count + 1];
    for (int i = 0; i < count; i++) pthread_create(&threads[i], NULL, run, works[chosen]);
    setbuf(stdout, NULL);
    puts("ready");
    run(works[chosen]);
    for (int i = 0; i < count; i++) pthread_join(threads[i], NULL);
    puts("done");
}
