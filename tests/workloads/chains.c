// chains STEP...   spins in `leaf` under callers that are hard to unwind, for 25 ms of CPU time a step.
#define _GNU_SOURCE
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/time.h>
#include <ucontext.h>
#include <unistd.h>

#include "delays.h"

#define KEPT __attribute__((noipa))
#define FRAMED __attribute__((noipa, optimize("no-omit-frame-pointer")))
#define NO_TAIL_CALL asm volatile("")
#define STACK_BYTES (256 << 10)

typedef void Job(void);

static volatile int is_over;
static void end_step(int signal) { is_over = signal; }
static char stacks[3][STACK_BYTES] __attribute__((aligned(4096)));

static inline __attribute__((always_inline)) void inlined_spin(void) { while (!is_over) {} }
KEPT void leaf(void) { inlined_spin(); }
KEPT void job(void) { leaf(); NO_TAIL_CALL; }

// `switch_bare` and `switch_described` call a job on another stack, without and with unwind rules.
// `start_fiber` jumps to a job on another stack, with a return address that no call made.
// `by_saved` finds its caller by a register that calls preserve, and `clobber` saves and changes that register.
// `by_scratch` finds its caller by a register that only its own helper preserves, as OpenSSL's AES-GCM does.
// `unnoted_push` has rules that miss a push, so that a zero lies where they put the return address.
void switch_bare(Job *, char *top), switch_described(Job *, char *top);
void start_fiber(Job *, char *top, void *return_address), fiber_end(void);
void by_saved(Job *), clobber(void), by_scratch(volatile int *), unnoted_push(volatile int *);
#define FUNCTION(name, code) \
    asm(".pushsection .text; .balign 16; .globl " #name "; .type " #name ", %function\n" #name ":" code "\n" \
        ".size " #name ", . - " #name "; .popsection");
#define DESCRIBED(name, code) FUNCTION(name, ".cfi_startproc;" code "; .cfi_endproc")
#ifdef __x86_64__
FUNCTION(switch_bare, "push %rbp; mov %rsp, %rbp; mov %rsi, %rsp; call *%rdi; leave; ret")
DESCRIBED(switch_described, "push %rbp; mov %rsp, %rbp; .cfi_def_cfa rbp, 16; .cfi_offset rbp, -16\n"
                            "mov %rsi, %rsp; call *%rdi; leave; .cfi_def_cfa rsp, 8; ret")
FUNCTION(start_fiber, "mov %rsi, %rsp; xor %ebp, %ebp; push %rdx; jmp *%rdi")
FUNCTION(fiber_end, "ud2")
DESCRIBED(by_saved, "push %rbx; mov %rsp, %rbx; .cfi_def_cfa rbx, 16; .cfi_offset rbx, -16; sub $64, %rsp\n"
                    "call *%rdi; mov %rbx, %rsp; pop %rbx; .cfi_def_cfa rsp, 8; ret")
DESCRIBED(clobber, "push %rbx; .cfi_def_cfa_offset 16; .cfi_offset rbx, -16; xor %ebx, %ebx\n"
                   "call job; pop %rbx; .cfi_def_cfa_offset 8; ret")
DESCRIBED(helper, "1: cmpl $0, (%rdi); je 1b; ret")
DESCRIBED(by_scratch, "mov %rsp, %rax; .cfi_def_cfa_register rax; sub $72, %rsp; call helper; mov %rax, %rsp; ret")
DESCRIBED(unnoted_push, "push %rbp; xor %ebp, %ebp; push %rbp; 1: cmpl $0, (%rdi); je 1b; pop %rbp; pop %rbp; ret")
#else
#define ENTER "stp x29, x30, [sp, -16]!; mov x29, sp\n"
#define LEAVE "mov sp, x29; ldp x29, x30, [sp], 16; ret"
#define SAVE_X19 "stp x19, x30, [sp, -16]!; .cfi_def_cfa_offset 16; .cfi_offset x19, -16; .cfi_offset x30, -8\n"
FUNCTION(switch_bare, ENTER "mov sp, x1; blr x0;" LEAVE)
DESCRIBED(switch_described, ENTER ".cfi_def_cfa x29, 16; .cfi_offset x29, -16; .cfi_offset x30, -8; mov sp, x1; blr x0;" LEAVE)
FUNCTION(start_fiber, "mov sp, x1; mov x29, 0; mov x30, x2; mov x16, x0; br x16")
FUNCTION(fiber_end, "brk 0")
DESCRIBED(by_saved, SAVE_X19 "mov x19, sp; .cfi_def_cfa_register x19; sub sp, sp, 64; blr x0\n"
                    "mov sp, x19; ldp x19, x30, [sp], 16; ret")
DESCRIBED(clobber, SAVE_X19 "mov x19, 0; bl job; ldp x19, x30, [sp], 16; ret")
DESCRIBED(helper, "1: ldr w1, [x0]; cbz w1, 1b; ret")
DESCRIBED(by_scratch, "mov x9, x30; .cfi_register x30, x9; sub sp, sp, 16; .cfi_def_cfa_offset 16\n"
                      "bl helper; add sp, sp, 16; ret x9")
DESCRIBED(unnoted_push, ENTER "mov x29, 0; mov x30, 0; 1: ldr w1, [x0]; cbz w1, 1b; ldp x29, x30, [sp], 16; ret")
#endif

// The thread has the middle stack, and goes on to the one below it.
FRAMED void framed_job(void) { leaf(); NO_TAIL_CALL; }
FRAMED void switcher(void (*with)(Job *, char *)) { with(framed_job, stacks[0] + STACK_BYTES); NO_TAIL_CALL; }
FRAMED void *worker(void *with) { return switcher(with), NULL; }
static void in_thread(void *with) {
    pthread_attr_t attributes;
    pthread_t thread;
    MUST(pthread_attr_init(&attributes) == 0 && pthread_attr_setstack(&attributes, stacks[1], STACK_BYTES) == 0);
    MUST(pthread_create(&thread, &attributes, worker, with) == 0 && pthread_join(thread, NULL) == 0);
}

static ucontext_t home;
KEPT void made_fiber(void) { job(); NO_TAIL_CALL; }
KEPT void planted_fiber(void) { job(), setcontext(&home), abort(); }
KEPT void zeroed_fiber(void) { job(), setcontext(&home), abort(); }
static void make_fiber(void) {
    ucontext_t fiber;
    MUST(getcontext(&fiber) == 0);
    fiber.uc_stack = (stack_t){.ss_sp = stacks[2], .ss_size = STACK_BYTES}, fiber.uc_link = &home;
    makecontext(&fiber, made_fiber, 0);
    MUST(swapcontext(&home, &fiber) == 0);
}
KEPT void plant_fiber(Job *fiber, void *return_address) {
    volatile int has_run = 0;
    MUST(getcontext(&home) == 0);
    if (!has_run++)
        start_fiber(fiber, stacks[2] + STACK_BYTES, return_address);
}

KEPT void handler(int signal) { leaf(), is_over = signal; }
KEPT void raiser(void) { signal(SIGUSR1, handler), raise(SIGUSR1); NO_TAIL_CALL; }

KEPT void trap_handler(int signal) { leaf(), setcontext(&home), abort(); }
FRAMED void trapper(void) { getpid(), __builtin_trap(); }
FRAMED void trap_on_other_stack(void) {
    volatile int has_run = 0;
    struct sigaction action = {.sa_handler = trap_handler, .sa_flags = SA_ONSTACK};
    MUST(sigaltstack(&(stack_t){.ss_sp = stacks[2], .ss_size = STACK_BYTES}, NULL) == 0);
    MUST(sigaction(SIGILL, &action, NULL) == 0 && sigaction(SIGTRAP, &action, NULL) == 0 && getcontext(&home) == 0);
    if (!has_run++)
        trapper();
    NO_TAIL_CALL;
}

KEPT void step(const char *verb) {
    is_over = 0;
    MUST(setitimer(ITIMER_PROF, &(struct itimerval){.it_value = {0, 25000}}, NULL) == 0);
#define ON(name) else if (!strcmp(verb, name))
    if (0) {}
    ON("plain") job();
    ON("bare") in_thread(switch_bare);
    ON("described") in_thread(switch_described);
    ON("trap") trap_on_other_stack();
    ON("made") make_fiber();
    ON("planted") plant_fiber(planted_fiber, fiber_end);
    ON("zeroed") plant_fiber(zeroed_fiber, NULL);
    ON("saved") by_saved(clobber);
    ON("signal") by_saved(raiser);
    ON("scratch") by_scratch(&is_over);
    ON("unnoted") unnoted_push(&is_over);
    else MUST(!"a known step");
    NO_TAIL_CALL;
}

int main(int count, char **arguments) {
    alarm(600), signal(SIGPROF, end_step);
    for (int at = 1; at < count; at++)
        step(arguments[at]);
}
