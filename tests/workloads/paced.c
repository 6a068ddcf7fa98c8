// paced PACING TROUBLE [fifo]   runs 120 cycles of 10 ms, with 1 to 2 ms of work in each, and prints how many periods it
// missed. Every 30th cycle, from the 20th, has 33 ms of trouble.
//
// PACING   skip, catch_up, timerfd, poll, thread, remainder, deadline, or pause, which keeps no period
// TROUBLE  run, lock, sleep or none
#define _GNU_SOURCE
#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/timerfd.h>
#include <time.h>
#include <unistd.h>

#include "delays.h"

#define MS 1000000L
#define PERIOD_NS (10 * MS)
#define TROUBLE_NS (33 * MS)
#define CYCLES 120
#define KEPT __attribute__((noipa))

static pthread_mutex_t samples_lock = PTHREAD_MUTEX_INITIALIZER;
static sem_t ticks, reload, locked;

static struct timespec timespec_of(uint64_t ns) { return (struct timespec){ns / (1000 * MS), ns % (1000 * MS)}; }

static void sleep_until(uint64_t ns) {
    struct timespec until = timespec_of(ns);
    clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &until, NULL);
}

#define SPIN(ns) \
    for (uint64_t end_ns = now_ns() + ns; now_ns() < end_ns;) \
        for (volatile int turn = 0; turn < 2000; turn++) {}
KEPT void mix(uint64_t ns) { SPIN(ns) }
KEPT void resample(void) { SPIN(TROUBLE_NS) }
KEPT void load_samples(void) { SPIN(TROUBLE_NS) }

static void *load(void *unused) {
    prctl(PR_SET_NAME, "loader");
    while (sem_wait(&reload) == 0) {
        pthread_mutex_lock(&samples_lock);
        sem_post(&locked);
        load_samples();
        pthread_mutex_unlock(&samples_lock);
    }
    return unused;
}

static void *keep_time(void *unused) {
    prctl(PR_SET_NAME, "clock");
    for (uint64_t due_ns = now_ns();; sem_post(&ticks)) sleep_until(due_ns += PERIOD_NS);
    return unused;
}

static void have_trouble(const char *trouble) {
    if (!strcmp(trouble, "run")) resample();
    if (!strcmp(trouble, "sleep")) usleep(TROUBLE_NS / 1000);
    if (!strcmp(trouble, "lock")) {
        sem_post(&reload);
        sem_wait(&locked);
        pthread_mutex_lock(&samples_lock);
        pthread_mutex_unlock(&samples_lock);
    }
}

static void become_deadline(void) {
    struct { uint32_t size, policy; uint64_t flags, priority, runtime_ns, deadline_ns, period_ns; } attr = {
        sizeof attr, SCHED_DEADLINE, .runtime_ns = PERIOD_NS / 2, .deadline_ns = PERIOD_NS, .period_ns = PERIOD_NS};
    MUST(syscall(SYS_sched_setattr, 0, &attr, 0) == 0);
}

int main(int count, char **arguments) {
    MUST(count >= 3);
    alarm(30);
#define PACED(name) (!strcmp(arguments[1], name))
    pthread_t thread;
    sem_init(&ticks, 0, 0), sem_init(&reload, 0, 0), sem_init(&locked, 0, 0);
    if (count > 3) become_real_time(10);
    MUST(pthread_create(&thread, NULL, load, NULL) == 0);
    if (PACED("thread")) MUST(pthread_create(&thread, NULL, keep_time, NULL) == 0);
    if (PACED("deadline")) become_deadline(), sched_yield();
    prctl(PR_SET_NAME, "mixer");

    uint64_t due_ns = now_ns(), missed = 0, expiries;
    struct pollfd timer = {timerfd_create(CLOCK_MONOTONIC, 0), POLLIN};
    struct itimerspec grid = {timespec_of(PERIOD_NS), timespec_of(due_ns + PERIOD_NS)};
    MUST(timerfd_settime(timer.fd, TFD_TIMER_ABSTIME, &grid, NULL) == 0);
    for (int cycle = 0; cycle < CYCLES; cycle++) {
        uint64_t start_ns = now_ns();
        mix(MS + cycle * 7 % 10 * MS / 10);
        if (cycle % 30 == 19) have_trouble(arguments[2]);
        uint64_t end_ns = now_ns();
        missed += (end_ns - start_ns) / PERIOD_NS;

        due_ns += PERIOD_NS;
        while (PACED("skip") && due_ns < end_ns) due_ns += PERIOD_NS;
        if (PACED("skip") || PACED("catch_up")) sleep_until(due_ns);
        if (PACED("poll")) poll(&timer, 1, -1);
        if (PACED("poll") || PACED("timerfd")) MUST(read(timer.fd, &expiries, sizeof expiries) > 0);
        if (PACED("thread")) sem_wait(&ticks);
        if (PACED("remainder")) sleep_until(start_ns + PERIOD_NS);
        if (PACED("deadline")) sched_yield();
        if (PACED("pause")) sleep_until(end_ns + PERIOD_NS);
    }
    printf("%lu\n", missed);
}
