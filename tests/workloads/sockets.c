// sockets   serves and sends made-up requests in a network namespace of its own.
//
// It starts its servers, opens one connection, makes the file `ready` and waits for `go`. For each request it prints the
// name and the duration that the client saw. Then it makes `done`, and waits for `release` with one request unanswered.
//
//   8001       HTTP in an event loop, over IPv4 and IPv6     8004   HTTP that one thread reads and another answers
//   8002       an echo through splice                        8005   a server that greets, as MySQL does
//   8003       an echo through io_uring                      cache  Redis's protocol on a Unix socket, in its own process
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <fcntl.h>
#include <linux/io_uring.h>
#include <net/if.h>
#include <netinet/tcp.h>
#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <signal.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/sendfile.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/un.h>
#include <unistd.h>

#include "delays.h"

enum { LOOP = 8001, SPLICE, URING, POOL, GREETER, SLOW_MS = 80, FILE_BYTES = 1 << 20 };

static const char OK[] = "HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n";
static const struct sockaddr_un CACHE = {AF_UNIX, "cache"};
// The event loop's slow handlers tell the client that they have begun, and the client tells them when it has sent the rest.
static int has_begun[2], has_sent[2];

static void put(int to, const char *text) { MUST(write(to, text, strlen(text)) == strlen(text)); }

static void take(int from, size_t bytes) {
    char buffer[1 << 16];
    for (ssize_t got; bytes; bytes -= got) MUST((got = read(from, buffer, bytes < sizeof buffer ? bytes : sizeof buffer)) > 0);
}

static void await_file(const char *name) {
    while (access(name, F_OK)) usleep(5000);
}

static int without_delay(int connection) {
    setsockopt(connection, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    return connection;
}

static int listen_on(int port) {
    struct sockaddr_in6 any = {AF_INET6, htons(port)};
    int listener = without_delay(socket(AF_INET6, SOCK_STREAM, 0));
    MUST(bind(listener, (void *)&any, sizeof any) == 0 && listen(listener, 16) == 0);
    return listener;
}

static int connect_to(const void *address, socklen_t bytes) {
    int connection = socket(((struct sockaddr *)address)->sa_family, SOCK_STREAM, 0);
    MUST(connect(connection, address, bytes) == 0);
    return without_delay(connection);
}

static int connect_to_port(int port) {
    return connect_to(&(struct sockaddr_in){AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}}, sizeof(struct sockaddr_in));
}

static void ask_cache(int times) {
    int cache = connect_to(&CACHE, sizeof CACHE);
    while (times--) put(cache, "*2\r\n$3\r\nGET\r\n$9\r\nsecretkey\r\n"), take(cache, 5);
    close(cache);
}

static void serve_cache(int listener) {
    char request[99];
    for (int connection; (connection = accept(listener, 0, 0)) >= 0; close(connection))
        while (read(connection, request, sizeof request) > 0) usleep(1000), put(connection, "$-1\r\n");
}

static void handle(int connection, const char *request) {
    if (strstr(request, "/never") || !strstr(request, "HTTP/1.1")) return;
    if (strstr(request, "/sleep")) put(has_begun[1], "."), take(has_sent[0], 1), usleep(SLOW_MS * 1000);
    if (strstr(request, "/calls")) ask_cache(50);
    put(connection, OK);
    if (strstr(request, "/second")) put(connection, OK);
    if (strstr(request, "/file")) {
        int file = memfd_create("body", 0);
        MUST(ftruncate(file, FILE_BYTES) == 0), usleep(SLOW_MS * 1000);
        for (off_t sent = 0; sent < FILE_BYTES;) MUST(sendfile(connection, file, &sent, FILE_BYTES) > 0);
        close(file);
    }
}

static void *serve_loop(void *listener) {
    int poller = epoll_create1(0);
    struct epoll_event event = {EPOLLIN, {.fd = (long)listener}};
    MUST(epoll_ctl(poller, EPOLL_CTL_ADD, event.data.fd, &event) == 0);
    for (;;) {
        char request[999] = "";
        if (epoll_wait(poller, &event, 1, -1) < 1) continue;
        if (event.data.fd == (long)listener) {
            event.data.fd = accept(event.data.fd, 0, 0);
            MUST(epoll_ctl(poller, EPOLL_CTL_ADD, event.data.fd, &event) == 0);
        } else if (recvmsg(event.data.fd, &(struct msghdr){.msg_iov = &(struct iovec){request, 998}, 1}, 0) > 0) {
            handle(event.data.fd, request);
        } else {
            close(event.data.fd);
        }
    }
}

static void *serve_splice(void *listener) {
    int connection = accept((long)listener, 0, 0), ends[2];
    MUST(pipe(ends) == 0);
    for (ssize_t bytes; (bytes = splice(connection, 0, ends[1], 0, 999, 0)) > 0;)
        usleep(10000), MUST(splice(ends[0], 0, connection, 0, bytes, 0) == bytes);
    return close(connection), NULL;
}

static void *serve_uring(void *listener) {
    struct io_uring_params layout = {0};
    int connection = accept((long)listener, 0, 0), ring = syscall(SYS_io_uring_setup, 1, &layout), bytes = 0;
    MUST(ring >= 0);
    char buffer[999], *queues = mmap(0, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, ring, IORING_OFF_SQ_RING);
    struct io_uring_sqe *entry = mmap(0, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, ring, IORING_OFF_SQES);
    for (unsigned step = 0; step == 0 || bytes > 0; step++) {
        if (step % 2) usleep(10000);
        *entry = (struct io_uring_sqe){.opcode = step % 2 ? IORING_OP_SEND : IORING_OP_RECV, .fd = connection,
                                       .addr = (long)buffer, .len = step % 2 ? bytes : sizeof buffer};
        __atomic_store_n((unsigned *)(queues + layout.sq_off.tail), step + 1, __ATOMIC_RELEASE);
        MUST(syscall(SYS_io_uring_enter, ring, 1, 1, IORING_ENTER_GETEVENTS, NULL, 0) == 1);
        bytes = ((struct io_uring_cqe *)(queues + layout.cq_off.cqes))[step % layout.cq_entries].res;
        __atomic_store_n((unsigned *)(queues + layout.cq_off.head), step + 1, __ATOMIC_RELEASE);
    }
    return close(connection), NULL;
}

static sem_t has_job;
static int job;

static void *work_in_pool(void *unused) {
    prctl(PR_SET_NAME, "pooled");
    while (sem_wait(&has_job) == 0) ask_cache(3), burn(SLOW_MS), put(job, OK);
    return NULL;
}

static void *serve_pool(void *listener) {
    char request[999];
    for (job = accept((long)listener, 0, 0); read(job, request, sizeof request) > 0;) sem_post(&has_job);
    return NULL;
}

static void *serve_greeter(void *listener) {
    char bytes[999] = "";
    int connection = accept((long)listener, 0, 0);
    MUST(write(connection, bytes, 78) == 78);
    while (read(connection, bytes, sizeof bytes) > 5) MUST(write(connection, "\7\0\0\1\0\0\0\2\0\0", 11) == 11);
    return close(connection), NULL;
}

static void start_servers(void) {
    int cache = socket(AF_UNIX, SOCK_STREAM, 0);
    MUST(bind(cache, (void *)&CACHE, sizeof CACHE) == 0 && listen(cache, 16) == 0);
    if (!fork()) prctl(PR_SET_NAME, "cache"), prctl(PR_SET_PDEATHSIG, SIGKILL), serve_cache(cache);
    void *(*servers[])(void *) = {serve_loop, serve_splice, serve_uring, serve_pool, serve_greeter};
    long listeners[5];
    for (int index = 0; index < 5; index++) listeners[index] = listen_on(LOOP + index);
    if (fork()) return;
    prctl(PR_SET_NAME, "shop"), prctl(PR_SET_PDEATHSIG, SIGKILL), sem_init(&has_job, 0, 0);
    pthread_t thread;
    pthread_create(&thread, 0, work_in_pool, 0);
    for (int index = 0; index < 5; index++) pthread_create(&thread, 0, servers[index], (void *)listeners[index]);
    for (;;) pause();
}

static uint64_t send_get(int connection, const char *path) {
    char request[999];
    sprintf(request, "GET %s HTTP/1.1\r\nHost: shop\r\nCookie: secretcookie\r\n\r\n", path);
    uint64_t start_ns = now_ns();
    return put(connection, request), start_ns;
}

static void finish(int connection, const char *name, size_t bytes, uint64_t start_ns) {
    take(connection, bytes);
    printf("%s %lu\n", name, now_ns() - start_ns);
}

static void get(int connection, const char *path, size_t body_bytes) {
    finish(connection, path, strlen(OK) + body_bytes, send_get(connection, path));
}

static void queue_behind_a_sleep(int first) {
    int second = connect_to_port(LOOP);
    get(second, "/warm", 0);
    uint64_t first_ns = send_get(first, "/sleep");
    take(has_begun[0], 1);
    uint64_t second_ns = send_get(second, "/unread"), third_ns = now_ns();
    int third = connect_to_port(LOOP);
    send_get(third, "/unaccepted"), put(has_sent[1], ".");
    finish(first, "/sleep", strlen(OK), first_ns);
    finish(second, "/unread", strlen(OK), second_ns);
    finish(third, "/unaccepted", strlen(OK), third_ns);
    close(second), close(third);
}

static void echo(int port, const char *name) {
    int connection = connect_to_port(port);
    for (int turn = 0; turn < 5; turn++) {
        uint64_t start_ns = now_ns();
        put(connection, "Some forty bytes that are no protocol's."), finish(connection, name, 40, start_ns);
    }
    close(connection);
}

static void log_in_and_query(void) {
    int connection = connect_to_port(GREETER);
    char login[99] = {95, 0, 0, 1, 0x05, 0xa2, 0x0a, 0, 0, 0, 0, 1, 0x21, [36] = 'r', 'o', 'o', 't'};
    take(connection, 78), MUST(write(connection, login, sizeof login) == sizeof login), take(connection, 11);
    for (int turn = 0; turn < 3; turn++) {
        uint64_t start_ns = now_ns();
        MUST(write(connection, "\44\0\0\0\3select * from t where a = 'secret7'", 40) == 40), finish(connection, "query", 11, start_ns);
    }
    MUST(write(connection, "\1\0\0\0\1", 5) == 5), close(connection);
}

static void stream(void) {
    int connection = connect_to_port(LOOP);
    MUST(write(connection, "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\4\0\0\0\0", 33) == 33);
    int pipeline = connect_to_port(LOOP);
    put(pipeline, "GET /first HTTP/1.1\r\nHost: shop\r\n\r\nGET /second HTTP/1.1\r\nHost: shop\r\n\r\n");
    take(pipeline, 2 * strlen(OK)), close(pipeline), close(connection);
}

int main(void) {
    alarm(300);
    MUST(unshare(CLONE_NEWNET) == 0 && pipe(has_begun) == 0 && pipe(has_sent) == 0);
    MUST(ioctl(socket(AF_INET, SOCK_DGRAM, 0), SIOCSIFFLAGS, &(struct ifreq){.ifr_name = "lo", .ifr_flags = IFF_UP}) == 0);
    start_servers();
    int old = connect_to_port(LOOP);
    send_get(old, "/before"), take(old, strlen(OK));
    close(creat("ready", 0666)), await_file("go");

    for (int id = 1000; id < 1020; id++) {
        char path[99];
        sprintf(path, "/items/%d?token=secrettoken", id), get(old, path, 0);
    }
    queue_behind_a_sleep(old);
    get(old, "/file", FILE_BYTES), get(old, "/calls", 0);
    get(connect_to(&(struct sockaddr_in6){AF_INET6, htons(LOOP), 0, in6addr_loopback}, sizeof(struct sockaddr_in6)), "/six", 0);
    echo(SPLICE, "splice"), echo(URING, "uring");
    int pool = connect_to_port(POOL);
    get(pool, "/pooled", 0), get(pool, "/pooled", 0);
    log_in_and_query(), stream();
    send_get(old, "/never"), get(connect_to_port(LOOP), "/last", 0);
    fflush(stdout), close(creat("done", 0666)), await_file("release");
}
