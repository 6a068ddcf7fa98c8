// stacks STEP...   spins or blocks under known callers, for 40 ms of CPU time a step. It is built as a
// distribution would build it: optimised, and without frame pointers.
#define _GNU_SOURCE
#include <alloca.h>
#include <fcntl.h>
#include <linux/bpf.h>
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "delays.h"

// Keeps its name, its frame and its place in the chain.
#define KEPT __attribute__((noipa))
#define NO_TAIL_CALL asm volatile("")
#define SPIN while (!is_over)
#define HUGE_PAGE_BYTES (2ul << 20)

static volatile int is_over;
static void end_step(int signal) { is_over = signal; }

static void begin_step(void) {
    is_over = 0;
    signal(SIGPROF, end_step);
    MUST(setitimer(ITIMER_PROF, &(struct itimerval){.it_value = {0, 40000}}, NULL) == 0);
}

KEPT void leaf(void) { SPIN; }

static inline __attribute__((always_inline)) void inlined_caller(void) {
    leaf(); // the inlined call
    NO_TAIL_CALL;
}

// The bytes on its stack must never reach a recording.
KEPT void plain_caller(void) {
    volatile char secret[256];
    for (size_t at = 0; at < sizeof secret; at++)
        secret[at] = "terces"[5 - at % 6];
    inlined_caller(); // the outer call
}

KEPT void handler(int signal) { leaf(), is_over = signal; }
KEPT void signal_caller(void) {
    signal(SIGUSR1, handler);
    raise(SIGUSR1);
    NO_TAIL_CALL;
}

KEPT void vdso_caller(void) { SPIN clock_gettime(CLOCK_MONOTONIC_COARSE, &(struct timespec){0}); }

#ifdef __x86_64__
static void *volatile *plt_slot, *plt_target;
static void leave_stub(int signal) { *plt_slot = plt_target, is_over = signal; }

// The stub is one jump, at which some processors take almost no interrupt. So it jumps to itself until the step ends.
static void loop_in_stub(void) {
    char *stub;
    asm("lea abs@PLT(%%rip), %0" : "=r"(stub));
    char *jump = memmem(stub, 16, "\xff\x25", 2);
    MUST(jump != NULL);
    int32_t distance;
    memcpy(&distance, jump + 2, sizeof distance);
    plt_slot = (void **)(jump + 6 + distance), plt_target = *plt_slot;
    MUST(mprotect((void *)((uintptr_t)plt_slot & -4096), 4096, PROT_READ | PROT_WRITE) == 0);
    *plt_slot = stub;
    signal(SIGPROF, leave_stub);
}
#else
static void loop_in_stub(void) {}
#endif

KEPT void plt_caller(void) {
    loop_in_stub();
    for (volatile int number = 0; !is_over;)
        number = abs(number);
}

// On x86-64 the rules for its frame are DWARF expressions.
KEPT void realigned_caller(int bytes) {
    volatile char aligned[64] __attribute__((aligned(64))), *sized = alloca(bytes);
    aligned[0] = sized[0] = 0;
    leaf();
    sized[0] = aligned[0];
}

KEPT void deep_caller(int frames) {
    volatile char page[4096];
    for (size_t at = 0; at < sizeof page; at += 512)
        page[at] = 0;
    frames ? deep_caller(frames - 1) : leaf();
    page[0]++;
}

// Takes that many page faults, under nearly as much stack as is copied.
KEPT void fault(char *page) { *page = 1; }
KEPT void fault_caller(long pages) {
    volatile char room[30 << 10];
    memset((char *)room, 0, sizeof room);
    while (pages--) {
        char *page = mmap(NULL, 1, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        fault(page), munmap(page, 1);
    }
}

// `framed_call` calls its argument from a frame that only its frame pointer describes, and is run as
// generated code. `looping_rule` does the same under a rule that never ends.
extern const char framed_call[], framed_call_end[];
void looping_rule(void (*)(void));
#ifdef __x86_64__
#define CALL_ARGUMENT "push %rbp; mov %rsp, %rbp; call *%rdi; pop %rbp; ret\n"
#else
#define CALL_ARGUMENT "stp x29, x30, [sp, -16]!; mov x29, sp; blr x0; ldp x29, x30, [sp], 16; ret\n"
#endif
asm(".globl framed_call, framed_call_end, looping_rule\n"
    ".pushsection .text; .balign 16; framed_call:" CALL_ARGUMENT "framed_call_end:\n"
    ".type looping_rule, %function; looping_rule: .cfi_startproc; .cfi_escape 0x0f, 3, 0x2f, 0xfd, 0xff\n"
    CALL_ARGUMENT ".cfi_endproc; .size looping_rule, . - looping_rule; .popsection");

// It has a frame pointer, as a runtime's entry to generated code has.
KEPT __attribute__((optimize("no-omit-frame-pointer"))) void jit_caller(int file, int is_forking) {
    size_t bytes = framed_call_end - framed_call;
    MUST(file < 0 || ftruncate(file, bytes) == 0);
    int flags = file < 0 ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED;
    char path[64], *code = mmap(NULL, bytes, PROT_READ | PROT_WRITE | PROT_EXEC, flags, file, 0);
    memcpy(code, framed_call, bytes);
    __builtin___clear_cache(code, code + bytes);
    // A worker lists the code that it inherited under its own pid, and its parent waits for it.
    if (is_forking && fork())
        wait(NULL), exit(0);
    if (is_forking)
        begin_step();
    sprintf(path, "/tmp/perf-%d.map", getpid());
    FILE *map = fopen(path, "a");
    fprintf(map, "%lx 1000 dropped\n%lx %zx generated\n", (uintptr_t)code - 8, (uintptr_t)code, bytes);
    fclose(map);
    ((void (*)(void (*)(void)))code)(leaf);
    NO_TAIL_CALL;
}

static int ends[2];
KEPT void *reader(void *unused) { return MUST(read(ends[0], &(char){0}, 1) == 1), unused; }
KEPT void writer(void) { MUST(write(ends[1], "", 1) == 1); } // the wake-up

// The reader is asleep for 30 ms or more before it is woken.
KEPT void *announced_reader(void *tid) { return *(volatile int *)tid = gettid(), reader(tid); }
KEPT void block_caller(void) {
    pthread_t thread;
    volatile int tid = 0;
    MUST(pipe(ends) == 0 && pthread_create(&thread, NULL, announced_reader, (void *)&tid) == 0);
    for (char path[64], call[16] = ""; !tid || !call[0] || atol(call) != SYS_read; usleep(1000)) {
        sprintf(path, "/proc/self/task/%d/syscall", tid);
        int file = open(path, O_RDONLY);
        call[0] = read(file, call, sizeof call - 1) > 0 && call[0] != 'r' ? call[0] : 0;
        close(file);
    }
    usleep(30000);
    writer();
    pthread_join(thread, NULL);
}

// Loads a BPF program of that name, runs it, and unloads it.
static void run_bpf(const char *name) {
    static struct bpf_insn code[1000];
    for (int at = 0; at < 999; at++)
        code[at] = (struct bpf_insn){.code = BPF_ALU64 | BPF_K | (at ? BPF_MUL : BPF_MOV), .imm = 3};
    code[999].code = BPF_JMP | BPF_EXIT;
    union bpf_attr load = {.prog_type = BPF_PROG_TYPE_SOCKET_FILTER, .insn_cnt = 1000,
                           .insns = (uintptr_t)code, .license = (uintptr_t) "MIT"};
    strncpy(load.prog_name, name, sizeof load.prog_name - 1);
    // Linux 5.10 counts programs as locked memory.
    setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){RLIM_INFINITY, RLIM_INFINITY});
    int program = syscall(SYS_bpf, BPF_PROG_LOAD, &load, sizeof load);
    MUST(program >= 0);
    char packet[64] = "";
    union bpf_attr run = {.test = {program, .data_size_in = sizeof packet, .data_in = (uintptr_t)packet, .repeat = 1000}};
    begin_step();
    SPIN syscall(SYS_bpf, BPF_PROG_TEST_RUN, &run, sizeof run);
    close(program);
}

#ifdef HUGE_TEXT
// The function has a huge page's worth of the text to itself.
asm(".pushsection .text.huge, \"ax\"; .subsection 1; .balign 0x200000; .popsection");
KEPT __attribute__((section(".text.huge"), aligned(HUGE_PAGE_BYTES))) void moved_leaf(void) { SPIN; }

static void move_text(void) {
    void *text = moved_leaf, *copy = memcpy(malloc(HUGE_PAGE_BYTES), text, HUGE_PAGE_BYTES);
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED;
    MUST(mmap(text, HUGE_PAGE_BYTES, PROT_READ | PROT_WRITE, flags, -1, 0) == text);
    madvise(text, HUGE_PAGE_BYTES, MADV_HUGEPAGE);
    memcpy(text, copy, HUGE_PAGE_BYTES);
    MUST(mprotect(text, HUGE_PAGE_BYTES, PROT_READ | PROT_EXEC) == 0);
}
#endif

KEPT void step(const char *verb) {
    const char *text = strchrnul(verb, ':');
    begin_step();
#define ON(name) else if (text - verb == strlen(name) && !strncmp(verb, name, text - verb))
    if (0) {}
    ON("plain") plain_caller();
    ON("signal") signal_caller();
    ON("vdso") vdso_caller();
    ON("plt") plt_caller();
    ON("realigned") realigned_caller(32);
    ON("deep") deep_caller(12);
    ON("faults") fault_caller(atol(text + 1));
    ON("looping") looping_rule(leaf);
    ON("jit") jit_caller(-1, 0);
    ON("worker") jit_caller(-1, 1);
    ON("memfd") jit_caller(memfd_create("code", 0), 0);
    ON("block") block_caller();
    ON("bpf") run_bpf(text + 1);
    ON("touch") close(creat(text + 1, 0666));
    ON("await") while (access(text + 1, F_OK)) usleep(10000);
#ifdef HUGE_TEXT
    ON("move") move_text();
    ON("moved") moved_leaf();
#endif
    else MUST(!"a known step");
    NO_TAIL_CALL;
}

int main(int count, char **arguments) {
    // As the first process of a pid namespace, it would ignore the alarm.
    signal(SIGALRM, _exit), alarm(600);
    for (int at = 1; at < count; at++)
        step(arguments[at]);
}
