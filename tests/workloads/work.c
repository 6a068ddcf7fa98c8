// work STEP...   does each step in turn. A step is VERB or VERB:ARGUMENT; see `step` below.
//
// Every spin appends where it really was to the file that $TRUTH names:
//     tid start_ns end_ns symbol comm-in-hex
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <linux/bpf.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/personality.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "delays.h"

#define PAGE_BYTES ((size_t)sysconf(_SC_PAGESIZE))
#define SPIN_BYTES 64

typedef void (*spinner)(volatile int *);
extern const char spin_name[];
extern const spinner spin_function;

static spinner spin_with;
static const char *spin_symbol;
static void *library;
static volatile int is_over;

static void *run(void *steps);

static void end_spin(int signal) { is_over = signal; }

__attribute__((noinline)) void inner_caller(void) { spin_with(&is_over); }
__attribute__((noinline)) void outer_caller(void) { inner_caller(); }

static void alarm_after(int timer, int signal_number, long ms) {
    is_over = 0;
    signal(signal_number, end_spin);
    struct itimerval once = {.it_value = {ms / 1000, ms % 1000 * 1000}};
    MUST(setitimer(timer, &once, NULL) == 0);
}

static void spin(long cpu_ms) {
    alarm_after(ITIMER_PROF, SIGPROF, cpu_ms);
    uint64_t start_ns = now_ns();
    outer_caller();
    uint64_t end_ns = now_ns();

    unsigned char comm[16];
    prctl(PR_GET_NAME, comm);
    FILE *truth = fopen(getenv("TRUTH"), "a");
    MUST(truth);
    fprintf(truth, "%d %lu %lu %s ", gettid(), start_ns, end_ns, spin_symbol);
    for (unsigned char *byte = comm; *byte; byte++)
        fprintf(truth, "%02x", *byte);
    fputc('\n', truth);
    fclose(truth);
}

__attribute__((noinline)) void kernel_caller(long ms) {
    static char sink[1 << 20];
    int zero = open("/dev/zero", O_RDONLY);
    for (alarm_after(ITIMER_PROF, SIGPROF, ms); !is_over;)
        syscall(SYS_read, zero, sink, sizeof sink);
}

__attribute__((noinline)) void sleep_caller(long ms) {
    syscall(SYS_nanosleep, &(struct timespec){ms / 1000, ms % 1000 * 1000000}, NULL);
}

static void pin(int cpu) {
    cpu_set_t only;
    CPU_ZERO(&only);
    CPU_SET(cpu, &only);
    MUST(sched_setaffinity(0, sizeof only, &only) == 0);
}

static void load_library(const char *path) {
    if (library)
        dlclose(library);
    MUST(library = dlopen(path, RTLD_NOW));
    spin_with = *(spinner *)dlsym(library, "spin_function");
    spin_symbol = strdup(dlsym(library, "spin_name"));
}

// Moves the page of the library's function, which the kernel does not announce.
static void move_code(void) {
    size_t offset = (uintptr_t)spin_with % PAGE_BYTES;
    // Far from the libraries: on arm64 their padding has holes that were announced as theirs.
    void *unused = (void *)(1ul << 36);
    char *to = mmap(unused, PAGE_BYTES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    int flags = MREMAP_MAYMOVE | MREMAP_FIXED;
    MUST(mremap((char *)spin_with - offset, PAGE_BYTES, PAGE_BYTES, flags, to) == to);
    spin_with = (spinner)(to + offset);
}

static void write_perf_map(void *code) {
    char path[64];
    sprintf(path, "/tmp/perf-%d.map", getpid());
    FILE *map = fopen(path, "w");
    fprintf(map, "%lx %x %s\n", (uintptr_t)code, SPIN_BYTES, spin_symbol = "spin_mapped");
    fclose(map);
}

static void write_jitdump(void *code) {
    static const char name[] = "spin_dumped";
    char path[64];
    sprintf(path, "jit-%d.dump", getpid());
    FILE *dump = fopen(path, "w+");
    MUST(mmap(NULL, PAGE_BYTES, PROT_READ | PROT_EXEC, MAP_PRIVATE, fileno(dump), 0) != MAP_FAILED);
    extern const char __ehdr_start[];
    uint32_t machine = *(const uint16_t *)(__ehdr_start + 18);
    struct {
        uint32_t magic, version, bytes, machine, padding, pid;
        uint64_t time_ns, flags;
        uint32_t kind, load_bytes;
        uint64_t load_ns;
        uint32_t load_pid, load_tid;
        uint64_t address, code_address, code_bytes, index;
    } start = {0x4A695444, 1, 40, machine, 0, getpid(), now_ns(), 0, 0, 56 + sizeof name + SPIN_BYTES,
               now_ns(), getpid(), gettid(), (uintptr_t)code, (uintptr_t)code, SPIN_BYTES, 1};
    fwrite(&start, sizeof start, 1, dump);
    fwrite(spin_symbol = name, sizeof name, 1, dump);
    fwrite(code, SPIN_BYTES, 1, dump);
    fclose(dump);
}

static void compile(const char *how) {
    int access = PROT_READ | PROT_WRITE | PROT_EXEC;
    char *code = mmap(NULL, PAGE_BYTES, access, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    memcpy(code, spin_function, SPIN_BYTES);
    __builtin___clear_cache(code, code + SPIN_BYTES);
    spin_with = (spinner)code;
    (strcmp(how, "map") ? write_jitdump : write_perf_map)(code);
}

static void map_code(long count, int is_kept) {
    int file = open("/proc/self/exe", O_RDONLY);
    while (count--) {
        void *code = mmap(NULL, PAGE_BYTES, PROT_READ | PROT_EXEC, MAP_PRIVATE, file, 0);
        MUST(code != MAP_FAILED);
        if (!is_kept)
            munmap(code, PAGE_BYTES);
    }
}

// Maps and unmaps code, never twice at one address or from one file.
static void scatter_code(long count) {
    for (char *at = (char *)(1ul << 37); count--; at += 2 * PAGE_BYTES) {
        int flags = MAP_PRIVATE | MAP_FIXED_NOREPLACE, file = memfd_create("code", 0);
        MUST(mmap(at, PAGE_BYTES, PROT_READ | PROT_EXEC, flags, file, 0) == at);
        munmap(at, PAGE_BYTES);
        close(file);
    }
}

static void *idle(void *unused) {
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, NULL);
    pause();
    return unused;
}

static pthread_t start_thread(void *(*function)(void *), void *argument) {
    pthread_t thread;
    pthread_attr_t small;
    pthread_attr_init(&small);
    pthread_attr_setstacksize(&small, 256 << 10);
    MUST(pthread_create(&thread, &small, function, argument) == 0);
    return thread;
}

static pthread_barrier_t herd_gate;

static void *graze(void *unused) {
    for (int round = 0; round < 3; round++) {
        pthread_barrier_wait(&herd_gate);
        for (volatile int bite = 0; bite < 5000; bite++) {}
    }
    return unused;
}

// That many threads become runnable at once, three times over.
static void stampede(long threads) {
    pthread_t *herd = calloc(threads, sizeof *herd);
    pthread_barrier_init(&herd_gate, NULL, threads);
    for (long index = 0; index < threads; index++) herd[index] = start_thread(graze, NULL);
    for (long index = 0; index < threads; index++) pthread_join(herd[index], NULL);
    free(herd);
}

// With a pace, it does that many round trips in each millisecond.
static void ping_pong(long round_trips, long pace) {
    int ping[2], pong[2];
    char ball;
    MUST(pipe(ping) == 0 && pipe(pong) == 0);
    pid_t partner = fork();
    if (!partner)
        prctl(PR_SET_PDEATHSIG, SIGKILL);
    for (uint64_t due_ns = now_ns(); round_trips--;) {
        MUST(partner ? write(ping[1], "", 1) == 1 && read(pong[0], &ball, 1) == 1
                     : read(ping[0], &ball, 1) == 1 && write(pong[1], "", 1) == 1);
        if (partner && pace && round_trips % pace == 0) {
            due_ns += 1000000;
            struct timespec due = {due_ns / 1000000000, due_ns % 1000000000};
            clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &due, NULL);
        }
    }
    if (!partner)
        _exit(0);
    waitpid(partner, NULL, 0);
}

// The parent waits for the child, and has no more steps.
static void become_child(pid_t child) {
    int status;
    MUST(child >= 0);
    if (child) {
        waitpid(child, &status, 0);
        exit(status != 0);
    }
    prctl(PR_SET_PDEATHSIG, SIGKILL);
}

// Runs `program` in a child, then goes on as a second child that has the first one's pid.
static void reuse_pid(const char *program) {
    pid_t first = fork();
    if (!first)
        MUST(execl(program, program, "spin:100", NULL) == 0);
    waitpid(first, NULL, 0);
    uint64_t arguments[10] = {[4] = SIGCHLD, [8] = (uintptr_t)&first, [9] = 1};
    become_child(syscall(SYS_clone3, arguments, sizeof arguments));
}

// Writes: tid run_ns wait_ns switch_ins time_ns. No switch comes between the counts and the time.
static void note_schedstat(const char *path) {
    int in = open("/proc/thread-self/schedstat", O_RDONLY);
    unsigned long run_ns, wait_ns, switch_ins = 0, earlier_switch_ins, time_ns;
    sched_yield(); // brings the run time up to date
    do {
        char line[100] = "";
        earlier_switch_ins = switch_ins;
        time_ns = now_ns();
        MUST(pread(in, line, sizeof line - 1, 0) > 0);
        MUST(sscanf(line, "%lu %lu %lu", &run_ns, &wait_ns, &switch_ins) == 3);
    } while (switch_ins != earlier_switch_ins);
    int out = creat(path, 0666);
    MUST(dprintf(out, "%d %lu %lu %lu %lu\n", gettid(), run_ns, wait_ns, switch_ins, time_ns) > 0);
}

// Copies a small file into the working folder.
static void copy_here(const char *path) {
    char text[4096];
    ssize_t bytes = read(open(path, O_RDONLY), text, sizeof text);
    MUST(bytes > 0 && write(creat(basename(path), 0666), text, bytes) == bytes);
}

// Waits until the recording at `path` has all that has happened so far. It takes a name until that
// shows in the file, which is in order of time.
static void await_recording(const char *path) {
    char name[16], mark[16];
    prctl(PR_GET_NAME, name);
    snprintf(mark, sizeof mark, "mark%011lx", now_ns() & 0xfffffffffff);
    int file = open(path, O_RDONLY);
    for (int tries = 0, is_there = 0; !is_there; tries++) {
        MUST(tries < 2000);
        prctl(PR_SET_NAME, mark);
        usleep(30000);
        off_t bytes = lseek(file, 0, SEEK_END);
        char *contents = mmap(NULL, bytes, PROT_READ, MAP_SHARED, file, 0);
        MUST(contents != MAP_FAILED);
        is_there = memmem(contents, bytes, mark, strlen(mark)) != NULL;
        munmap(contents, bytes);
    }
    prctl(PR_SET_NAME, name);
}

// Goes on as a child whose monotonic clock is that many seconds ahead.
static void shift_clock(const char *seconds) {
    MUST(unshare(0x80 /* CLONE_NEWTIME */) == 0);
    MUST(dprintf(open("/proc/self/timens_offsets", O_WRONLY), "monotonic %s 0", seconds) > 0);
    become_child(fork());
}

// Writes how many BPF programs and maps the kernel has.
static void count_bpf_objects(const char *path) {
    FILE *out = fopen(path, "w");
    for (int command = BPF_PROG_GET_NEXT_ID; command <= BPF_MAP_GET_NEXT_ID; command++) {
        int count = 0;
        for (union bpf_attr walk = {0}; !syscall(SYS_bpf, command, &walk, 12); walk.start_id = walk.next_id)
            count++;
        fprintf(out, "%d\n", count);
    }
    fclose(out);
}

// Does the remaining steps under this many more frames.
__attribute__((noinline)) void deep_caller(long frames, char **steps) {
    frames > 1 ? deep_caller(frames - 1, steps) : (void)run(steps);
}

static void step(char **steps) {
    char *verb = strdup(*steps), *text = strchr(verb, ':');
    text = text ? (*text = 0, text + 1) : "";
    long number = atol(text);
#define ON(name) else if (!strcmp(verb, name))
    if (0) {}
    ON("spin") spin(number);
    ON("kernel") kernel_caller(number);
    ON("deep") deep_caller(number, steps + 1);
    ON("sleep") sleep_caller(number);
    ON("pingpong") ping_pong(number, 0);
    ON("syscalls") while (number--) syscall(SYS_getpgid, 0);
    ON("burn") burn(number);
    ON("busy") burn_until(text);
    ON("receive") receive_byte(text);
    ON("send") send_byte(text);
    ON("arrive") show_arrival();
    ON("tick") tick(number);
    ON("pause") pause();
    ON("fifo") become_real_time(number);
    ON("minute") MUST(setrlimit(RLIMIT_RTTIME, &(struct rlimit){60000000, 60000000}) == 0);
    ON("deadline") take_deadline_budget(number);
    ON("cgroupns") MUST(unshare(CLONE_NEWCGROUP | CLONE_NEWNS) == 0);
    ON("nice") MUST(nice(number) == number);
    ON("join") join_cgroup(text);
    ON("lock") take_lock(text);
    ON("unlock") release_lock();
    ON("netflood") flood_loopback(number);
    ON("steer") steer_packets_to_first_cpu();
    ON("gaps") burn_and_count_gaps(number);
    ON("cpu") pin(number);
    ON("name") prctl(PR_SET_NAME, text);
    ON("renames") while (number--) prctl(PR_SET_NAME, "restless");
    ON("fork") become_child(fork());
    ON("reuse") reuse_pid(text);
    ON("exec") MUST(execv(*steps = text, steps) == 0);
    ON("thread") pthread_join(start_thread(run, steps + 1), NULL);
    ON("orphan") start_thread(run, steps + 1), pthread_exit(NULL);
    ON("threads") while (number--) start_thread(idle, NULL);
    ON("herd") stampede(number);
    ON("library") load_library(text);
    ON("move") move_code();
    ON("jit") compile(text);
    ON("maps") map_code(number, 1);
    ON("flood") map_code(number, 0);
    ON("scatter") scatter_code(number);
    ON("schedstat") note_schedstat(text);
    ON("copy") copy_here(text);
    ON("recorded") await_recording(text);
    ON("uname26") MUST(personality(UNAME26) != -1);
    ON("bpf") count_bpf_objects(text);
    ON("clock") dprintf(1, "%.6f\n", now_ns() / 1e9);
    ON("paced") ping_pong(-1, number);
    ON("ahead") shift_clock(text);
    ON("touch") close(creat(text, 0666));
    ON("await") while (access(text, F_OK)) usleep(10000);
    else MUST(!"a known step");
}

static void *run(void *steps) {
    for (char **next = steps; *next; next++)
        step(next);
    _exit(0);
}

int main(int count, char **arguments) {
    // Whatever goes wrong in a test, this does not outlive it by long.
    alarm(600);
    spin_with = spin_function;
    spin_symbol = spin_name;
    run(arguments + (count > 0));
}
