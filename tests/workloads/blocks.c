// blocks SCENE...   stages each scene in turn: a thread of the scene's name blocks, and the main thread,
// which is named "holder", ends that block 30 ms or more after it has begun.
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <fcntl.h>
#include <linux/futex.h>
#include <linux/userfaultfd.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/file.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/select.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "delays.h"

#define HOLD_MS 30
#define PAGE_BYTES ((size_t)sysconf(_SC_PAGESIZE))

static pthread_mutex_t cache_lock = PTHREAD_MUTEX_INITIALIZER, queue_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t has_job = PTHREAD_COND_INITIALIZER;
static uint64_t staged_ns;
static int jobs, ends[2], other_ends[2];
static volatile uint32_t gate = 2;
static atomic_int is_last_try_due, last_try_tid;
static char *page, buffer[1 << 20];

struct thread {
    const char *name;
    void (*block)(void);
    pthread_t handle;
    atomic_int tid;
};

static int is_in_state(int tid, const char *states) {
    char path[40], text[200];
    sprintf(path, "/proc/%d/stat", tid);
    int file = open(path, O_RDONLY);
    text[read(file, text, sizeof text - 1)] = 0;
    close(file);
    return strchr(states, strrchr(text, ')')[2]) != NULL;
}

static void await_state(int tid, const char *states) {
    while (!is_in_state(tid, states))
        usleep(500);
}

static void *run(void *argument) {
    struct thread *thread = argument;
    prctl(PR_SET_NAME, thread->name);
    thread->tid = gettid();
    thread->block();
    return NULL;
}

// Returns once the thread is asleep.
static struct thread *start(const char *name, void (*block)(void)) {
    struct thread *thread = calloc(1, sizeof *thread);
    thread->name = name, thread->block = block;
    MUST(pthread_create(&thread->handle, NULL, run, thread) == 0);
    while (!thread->tid)
        usleep(500);
    await_state(thread->tid, "SD");
    return thread;
}

static void join(struct thread *thread) { MUST(pthread_join(thread->handle, NULL) == 0); }

// The holder is busy for most of the block, however long the thread took to start.
static void stage(const char *name, void (*block)(void), void (*release)(void)) {
    struct thread *thread = start(name, block);
    burn(HOLD_MS + 4 * (now_ns() - staged_ns) / 1000000);
    release();
    join(thread);
}

static void read_end(void) { MUST(read(ends[0], buffer, 8) > 0); }
static void write_end(void) { MUST(write(ends[1], "1234567\n", 8) == 8); }
static void poll_end(void) { MUST(poll(&(struct pollfd){ends[0], POLLIN}, 1, -1) == 1); }
static void overfill(void) { MUST(write(ends[1], buffer, fcntl(ends[1], F_GETPIPE_SZ) + 1) > 0); }
static void drain(void) { MUST(read(ends[0], buffer, sizeof buffer) > 0); }
static void lock_cache(void) { MUST(pthread_mutex_lock(&cache_lock) == 0); }
static void unlock_cache(void) { MUST(pthread_mutex_unlock(&cache_lock) == 0); }
static void use_cache(void) { lock_cache(), unlock_cache(); }
static void lock_file(void) { MUST(flock(creat("locked", 0666), LOCK_EX) == 0); }
static void touch_page(void) { *(volatile char *)page; }
static void write_page(void) { MUST(write(ends[1], page, 1) == 1); }
static void extend_file(void) { MUST(ftruncate(ends[1], 9) == 0); }
static void sleep_often(void) { tick(10); }

static void fill(void) { MUST(write(ends[1], buffer, fcntl(ends[1], F_GETPIPE_SZ)) > 0); }
static void poll_for_room(void) { MUST(poll((struct pollfd[]){{other_ends[0], POLLIN}, {ends[1], POLLOUT}}, 2, -1) == 1); }
static void splice_out(void) { MUST(splice(other_ends[0], NULL, ends[1], NULL, 8, 0) == 8); }
static void splice_in(void) { MUST(splice(ends[0], NULL, other_ends[1], NULL, 8, 0) == 8); }
static void tee_out(void) { MUST(tee(other_ends[0], ends[1], 8, 0) == 8); }
static void vmsplice_out(void) { MUST(vmsplice(ends[1], &(struct iovec){buffer, 8}, 1, 0) == 8); }
static void open_fifo(void) { MUST(open("fifo", O_RDONLY) >= 0); }
static void join_fifo(void) { MUST(open("fifo", O_WRONLY) >= 0); }

static void select_for_room(void) {
    fd_set writers = {0};
    FD_SET(ends[1], &writers);
    MUST(select(ends[1] + 1, NULL, &writers, NULL, NULL) == 1);
}

// Fills one pipe, and opens another.
static void open_full_pipe(void) {
    MUST(pipe(ends) == 0 && pipe(other_ends) == 0);
    fill();
}

static void open_full_pipe_and_source(void) {
    open_full_pipe();
    MUST(write(other_ends[1], buffer, 8) == 8);
}

static void send_file(void) {
    int file = memfd_create("source", 0);
    MUST(ftruncate(file, sizeof buffer) == 0);
    MUST(setsockopt(ends[0], SOL_SOCKET, SO_SNDBUF, &(int){1}, sizeof(int)) == 0);
    while (sendfile(ends[0], file, NULL, sizeof buffer) > 0) {}
    close(ends[0]);
}

static void receive_file(void) {
    while (read(ends[1], buffer, sizeof buffer) > 0) {}
}

// A kernel before 5.16 lacks futex_waitv, and waits in the older call.
static void await_gate(void) {
    uint64_t waiter[3] = {2, (uintptr_t)&gate, 2 /* FUTEX2_SIZE_U32 */ | FUTEX_PRIVATE_FLAG};
    if (syscall(449, waiter, 1, 0, NULL, CLOCK_MONOTONIC) < 0)
        syscall(SYS_futex, &gate, FUTEX_WAIT_PRIVATE, 2, NULL);
}

static void open_gate(void) { gate = 0, syscall(SYS_futex, &gate, FUTEX_WAKE_PRIVATE, 1); }

static long used_us(void) {
    struct timespec used;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
    return used.tv_sec * 1000000 + used.tv_nsec / 1000;
}

// An emulator can make the run between two tries so long that they are two waits. The count then begins again.
static void retry_poll(void) {
    struct pollfd input = {ends[0], POLLIN};
    for (int tries = 0; tries < 6 || !is_last_try_due;) {
        long before_us = used_us();
        MUST(poll(&input, 1, 4) == 0);
        tries = used_us() - before_us < 400 ? tries + 1 : 0;
    }
    last_try_tid = gettid();
    MUST(poll(&input, 1, 60000) == 1);
}

// A write between two tries would wake nobody.
static void end_last_try(void) {
    for (is_last_try_due = 1; !last_try_tid || !is_in_state(last_try_tid, "S");)
        burn(1);
    burn(1);
    write_end();
}

static void take_job(void) {
    pthread_mutex_lock(&queue_lock);
    while (!jobs)
        pthread_cond_wait(&has_job, &queue_lock);
    jobs--;
    pthread_mutex_unlock(&queue_lock);
}

static void give_job(void) {
    pthread_mutex_lock(&queue_lock);
    jobs++;
    pthread_mutex_unlock(&queue_lock);
    pthread_cond_signal(&has_job);
}

static void open_sockets(int kind) {
    struct sockaddr_in address = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}};
    int server = socket(AF_INET, kind, 0);
    MUST(bind(server, (void *)&address, sizeof address) == 0);
    MUST(getsockname(server, (void *)&address, &(socklen_t){sizeof address}) == 0);
    listen(server, 1);
    MUST(connect(ends[1] = socket(AF_INET, kind, 0), (void *)&address, sizeof address) == 0);
    ends[0] = kind == SOCK_STREAM ? accept(server, NULL, NULL) : server;
    printf("%d\n", ntohs(address.sin_port));
}

static void open_unix_sockets(void) {
    struct sockaddr_un address = {AF_UNIX, "server.sock"};
    int server = socket(AF_UNIX, SOCK_STREAM, 0);
    MUST(bind(server, (void *)&address, sizeof address) == 0 && listen(server, 1) == 0);
    MUST(connect(ends[0] = socket(AF_UNIX, SOCK_STREAM, 0), (void *)&address, sizeof address) == 0);
    ends[1] = accept(server, NULL, NULL);
}

// A kernel worker takes what is written to a terminal to its reader.
static void open_terminal(void) {
    MUST((ends[1] = posix_openpt(O_RDWR | O_NOCTTY)) >= 0 && unlockpt(ends[1]) == 0);
    MUST((ends[0] = open(ptsname(ends[1]), O_RDWR | O_NOCTTY)) >= 0);
}

// A fault on the page lasts until `supply_page`.
static void withhold_page(void) {
    MUST((ends[0] = syscall(SYS_userfaultfd, 0)) >= 0);
    MUST(ioctl(ends[0], UFFDIO_API, &(struct uffdio_api){UFFD_API}) == 0);
    page = mmap(NULL, PAGE_BYTES, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    struct uffdio_register range = {{(uintptr_t)page, PAGE_BYTES}, UFFDIO_REGISTER_MODE_MISSING};
    MUST(ioctl(ends[0], UFFDIO_REGISTER, &range) == 0);
}

static void supply_page(void) {
    MUST(ioctl(ends[0], UFFDIO_ZEROPAGE, &(struct uffdio_zeropage){{(uintptr_t)page, PAGE_BYTES}}) == 0);
}

// The writer has the inode's lock while its buffer faults.
static void stage_kernel_lock(const char *name) {
    withhold_page();
    ends[1] = memfd_create("contended", 0);
    struct thread *writer = start("writer", write_page);
    stage(name, extend_file, supply_page);
    join(writer);
}

static void wait_for_child(void) {
    int parent = gettid(), child = fork();
    if (!child) {
        prctl(PR_SET_NAME, "offspring");
        await_state(parent, "S");
        usleep(HOLD_MS * 1000);
        _exit(0);
    }
    MUST(waitpid(child, NULL, 0) == child);
}

static void wait_for_exec(void) {
    if (!vfork())
        usleep(HOLD_MS * 1000), _exit(0);
}

static void stage_stop(const char *name) {
    int child = fork();
    if (!child)
        prctl(PR_SET_NAME, name), raise(SIGSTOP), _exit(0);
    await_state(child, "T");
    usleep(HOLD_MS * 1000);
    MUST(kill(child, SIGCONT) == 0 && waitpid(child, NULL, 0) == child);
}

// Four threads wait for work for longer than any lock is held.
static void stage_pool(const char *name) {
    struct thread *pool[4];
    for (int at = 0; at < 4; at++)
        pool[at] = start(name, take_job);
    for (int at = 0; at < 4; at++)
        usleep(5 * HOLD_MS * 1000), give_job();
    for (int at = 0; at < 4; at++)
        join(pool[at]);
}

// The holder sleeps, for twice as long as usual or until there is a file "release".
static void stage_sleeping_holder(const char *name, int is_held_until_file) {
    lock_cache();
    struct thread *thread = start(name, use_cache);
    do
        usleep(2 * HOLD_MS * 1000);
    while (is_held_until_file && access("release", F_OK));
    unlock_cache();
    join(thread);
}

__attribute__((noinline)) static void lock_both(pthread_mutex_t *first, pthread_mutex_t *second) {
    static atomic_int holders;
    pthread_mutex_lock(first);
    for (holders++; holders < 2 && first == &cache_lock;)
        usleep(500);
    MUST(pthread_mutex_lock(second) == 0);
}

static void lock_forwards(void) { lock_both(&cache_lock, &queue_lock), abort(); }
static void lock_backwards(void) { lock_both(&queue_lock, &cache_lock), abort(); }

// Two threads take two locks in opposite orders. The file "stuck" then appears, and the program ends at a file "release".
static void stage_deadlock(const char *name) {
    int first = start(name, lock_forwards)->tid;
    start(name, lock_backwards);
    usleep(HOLD_MS * 1000), await_state(first, "S");
    for (creat("stuck", 0666); access("release", F_OK);)
        usleep(HOLD_MS * 1000);
    _exit(0);
}

int main(int count, char **scenes) {
    prctl(PR_SET_NAME, "holder");
    alarm(100);
#define SCENE(text) else if (!strcmp(name, text))
    for (const char *name; (name = *++scenes);) {
        staged_ns = now_ns();
        if (0) {}
        SCENE("mutex") stage_sleeping_holder(name, 0);
        SCENE("hang") stage_sleeping_holder(name, 1);
        SCENE("condition") stage(name, take_job, give_job);
        SCENE("flock") take_lock("locked"), stage(name, lock_file, release_lock);
        SCENE("inode") stage_kernel_lock(name);
        SCENE("fault") withhold_page(), stage(name, touch_page, supply_page);
        SCENE("pipe") pipe(ends), stage(name, read_end, write_end);
        SCENE("full") pipe(ends), stage(name, overfill, drain);
        SCENE("poll_room") open_full_pipe(), stage(name, poll_for_room, drain);
        SCENE("select_room") open_full_pipe(), stage(name, select_for_room, drain);
        SCENE("splice_out") open_full_pipe_and_source(), stage(name, splice_out, drain);
        SCENE("splice_in") pipe(ends), pipe(other_ends), stage(name, splice_in, write_end);
        SCENE("tee") open_full_pipe_and_source(), stage(name, tee_out, drain);
        SCENE("vmsplice") open_full_pipe(), stage(name, vmsplice_out, drain);
        SCENE("sendfile") socketpair(AF_UNIX, SOCK_STREAM, 0, ends), stage(name, send_file, receive_file);
        SCENE("fifo") mkfifo("fifo", 0666), stage(name, open_fifo, join_fifo);
        SCENE("waitv") stage(name, await_gate, open_gate);
        SCENE("deadlock") stage_deadlock(name);
        SCENE("retry") pipe(ends), stage(name, retry_poll, end_last_try);
        SCENE("tcp") open_sockets(SOCK_STREAM), stage(name, read_end, write_end);
        SCENE("udp") open_sockets(SOCK_DGRAM), stage(name, read_end, write_end);
        SCENE("poll") open_sockets(SOCK_STREAM), stage(name, poll_end, write_end);
        SCENE("unix") open_unix_sockets(), stage(name, read_end, write_end);
        SCENE("eventfd") ends[0] = ends[1] = eventfd(0, 0), stage(name, read_end, write_end);
        SCENE("terminal") open_terminal(), stage(name, read_end, write_end);
        SCENE("child") join(start(name, wait_for_child));
        SCENE("vfork") join(start(name, wait_for_exec));
        SCENE("timer") join(start(name, sleep_often));
        SCENE("stopped") stage_stop(name);
        SCENE("pool") stage_pool(name);
        else MUST(!"a known scene");
        fflush(stdout);
    }
}
