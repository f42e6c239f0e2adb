/* Programs with unusual habits, each of which must behave the same when it is recorded. */
#include "known.h"

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <ucontext.h>

SITE static void churn(long count) {
    while (count--) free(KEEP(malloc(777)));
}

static void say(const char *line) { CHECK(write(1, line, strlen(line)) > 0); }

/* Stacks */

enum { STACK_BYTES = 1 << 16, PAINT = 0xa5 };
static char *volatile entry_frame;

SITE static void *allocate_here(size_t size) {
    entry_frame = __builtin_frame_address(0);
    return KEEP(malloc(size));
}

/* The deepest that one call writes below its caller. */
SITE static long stack_taken(size_t size) {
    volatile char *top = (char *)__builtin_frame_address(0) - 256, *at;
    for (at = top - 16384; at < top; at++) *at = PAINT;
    void *block = allocate_here(size);
    for (at = top - 16384; at < top && *at == (char)PAINT;) at++;
    free(block);
    return entry_frame - at;
}

/* A first call, new frames, full slots, heartbeats and a failure. */
static void *measure_stack(void *most) {
    for (long call = 0; call < 40000; call++) {
        long taken = stack_taken(call == 20000 ? 1ul << 60 : 1 + call * 7919 % 100000);
        if (taken > *(long *)most) *(long *)most = taken;
    }
    return NULL;
}

static long coroutine_most;
static void measure_coroutine(void) { measure_stack(&coroutine_most); }

static void stack_use(char **argv) {
    long most = 0;
    pthread_t thread;
    ucontext_t back, coroutine;
    CHECK(!pthread_create(&thread, NULL, measure_stack, &most) && !pthread_join(thread, NULL));
    getcontext(&coroutine);
    coroutine.uc_stack = (stack_t){.ss_sp = malloc(STACK_BYTES), .ss_size = STACK_BYTES};
    coroutine.uc_link = &back;
    makecontext(&coroutine, measure_coroutine, 0);
    swapcontext(&back, &coroutine);
    printf("%ld\n", most > coroutine_most ? most : coroutine_most);
}

/* Threads */

static pthread_barrier_t gathered;

SITE static void descend(long depth) {
    churn(1);
    if (depth) descend(depth - 1);
    KEEP(0);
}

static void *stay_idle(void *depth) {
    descend((long)depth);
    pthread_barrier_wait(&gathered);
    for (;;) pause();
}

static void gather(int threads, long depth) {
    pthread_t thread;
    pthread_barrier_init(&gathered, NULL, threads + 1);
    while (threads--) CHECK(!pthread_create(&thread, NULL, stay_idle, (void *)depth));
    pthread_barrier_wait(&gathered);
}

/* THREADS DEPTH: prints its private memory in KiB once all are idle. */
static void idle_threads(char **argv) {
    gather(atoi(argv[0]), atol(argv[1]));
    usleep(100000);
    char line[256];
    for (FILE *status = fopen("/proc/self/status", "r"); fgets(line, sizeof line, status);)
        if (!strncmp(line, "RssAnon:", 8)) printf("%ld\n", atol(line + 8));
}

static void print_sleeps(void) {
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    printf("%ld\n", usage.ru_nvcsw);
}

/* THREADS: prints how often they slept before each had allocated. */
static void crowd(char **argv) {
    gather(atoi(argv[0]), 0);
    print_sleeps();
}

/* Stops `floodmark`, and prints how often it slept for want of it. */
static void outwait(char **argv) {
    kill(getppid(), SIGSTOP);
    churn(3000000);
    kill(getppid(), SIGCONT);
    print_sleeps();
}

/* Sandboxes */

/* ACTION for the calls that are not listed or, with "deny", for those that are. */
static void filter_calls(unsigned action, int denies, char **numbers) {
    struct sock_filter code[128] = {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0)}, *next = code + 1;
    for (; *numbers; numbers++) {
        *next++ = (struct sock_filter)BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, atoi(*numbers), 0, 1);
        *next++ = (struct sock_filter)BPF_STMT(BPF_RET | BPF_K, denies ? action : SECCOMP_RET_ALLOW);
    }
    *next++ = (struct sock_filter)BPF_STMT(BPF_RET | BPF_K, denies ? SECCOMP_RET_ALLOW : action);
    struct sock_fprog program = {next - code, code};
    CHECK(!prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
    CHECK(denies ? !syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, 0, &program)
                 : !prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program));
}

/* kill|errno allow|deny NUMBER... A list of denials is passed on to a child. */
static void sandboxed(char **argv) {
    int denies = !strcmp(argv[1], "deny");
    churn(1);
    filter_calls(!strcmp(argv[0], "kill") ? SECCOMP_RET_KILL_PROCESS : SECCOMP_RET_ERRNO | EPERM, denies, argv + 2);
    churn(1000000);
    KEEP(malloc(1ul << 60));
    say("done\n");
    CHECK(!denies || !system("true"));
    if (denies) execl("/bin/true", "true", NULL);
}

static void no_counter(char **argv) {
    CHECK(!prctl(PR_SET_TSC, PR_TSC_SIGSEGV));
    churn(1000);
}

static void change_user(char **argv) {
    CHECK(!setgid(65534) && !setuid(65534));
    churn(1000000);
    CHECK(!system("echo shell"));
    execl("/bin/echo", "echo", "child", NULL);
}

static void bad_pointers(char **argv) {
    char *bad = (char *)8, *list[] = {"A=1", bad, NULL};
    CHECK(execve(bad, argv, NULL) == -1 && errno == EFAULT);
    CHECK(execve("/bin/true", argv, (char **)bad) == -1 && errno == EFAULT);
    CHECK(execve("/bin/true", argv, list) == -1 && errno == EFAULT);
}

/* Signals */

static void print_signal(int number, siginfo_t *info, void *context) {
    dprintf(1, "%d %d\n", number, info->si_code == SI_QUEUE ? info->si_value.sival_int : 0);
}

/* Prints its pid, and then each signal that it gets, until its input ends. */
static void print_signals(char **argv) {
    struct sigaction action = {.sa_sigaction = print_signal, .sa_flags = SA_SIGINFO | SA_RESTART};
    for (int number = 1; number <= SIGRTMAX; number++) sigaction(number, &action, NULL);
    dprintf(1, "%d\n", getpid());
    getchar();
}

static void on_bus_error(int number) {
    say("own handler\n");
    _exit(7);
}

/* default|handled: works on after a line of input, starts a child, and then faults by itself. */
static void outlive_file(char **argv) {
    struct sigaction first;
    CHECK(!sigaction(SIGBUS, NULL, &first) && first.sa_handler == SIG_DFL && !first.sa_flags);
    if (!strcmp(argv[0], "handled")) CHECK(signal(SIGBUS, on_bus_error) == SIG_DFL);
    churn(100000);
    say("ready\n");
    getchar();
    churn(3000000);
    CHECK(!system("echo child"));
    *(volatile char *)mmap(NULL, 4096, PROT_WRITE, MAP_SHARED, memfd_create("empty", 0), 0) = 1;
}

static void allocate_in_handler(int number) { churn(1); }

sighandler_t bsd_signal(int, sighandler_t);

/* Ends by calling the earlier handler, with a second argument that points nowhere. */
static void old_signal_calls(char **argv) {
    sighandler_t (*calls[])(int, sighandler_t) = {bsd_signal, sysv_signal, __sysv_signal};
    for (int n = 0; n < 3; n++) {
        CHECK(calls[n](SIGBUS, on_bus_error) == SIG_DFL);
        CHECK(calls[n](SIGBUS, SIG_DFL) == on_bus_error);
    }
    signal(SIGBUS, allocate_in_handler);
    ((void (*)(int, long))sigset(SIGBUS, SIG_DFL))(SIGBUS, 8);
}

/* The handler's block comes from the thread's cache, which takes no lock. */
static void interrupt_trimming(char **argv) {
    pthread_t thread;
    churn(1);
    CHECK(!pthread_create(&thread, NULL, (void *(*)(void *))churn, NULL) && !pthread_join(thread, NULL));
    for (int n = 0; n < 4000; n++) KEEP(malloc(9000)), free(KEEP(malloc(9000)));
    signal(SIGALRM, allocate_in_handler);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 12000}, {0, 12000}}, NULL);
    for (time_t start = time(NULL); time(NULL) < start + 2;) malloc_trim(0);
}

int main(int argc, char **argv) {
    MODE(stack_use) MODE(idle_threads) MODE(outwait) MODE(sandboxed) MODE(no_counter)
    MODE(change_user) MODE(bad_pointers) MODE(print_signals) MODE(outlive_file)
    MODE(interrupt_trimming) MODE(crowd) MODE(old_signal_calls)
    return 2;
}
