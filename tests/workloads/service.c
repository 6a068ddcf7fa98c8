// service SCENE   runs a client, the server "shop" on port 8001 and the server "rates" on port 8002, in a network
// namespace of their own. The shop has one thread. All are real-time, so that other work on the machine delays none.
//
// It writes the shop's pid to the file `ready`, and waits for `go`. It then sends quick requests, with three of the
// scene's slow ones among them, makes the file `done`, and waits to be killed.
//
//   dependency   GET /checkout waits for one slow reply of rates     code       GET /invoice computes
//   repeated     GET /orders makes many quick calls to rates         queueing   the same, while other requests arrive
//   healthy      no slow requests
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <fcntl.h>
#include <net/if.h>
#include <sched.h>
#include <signal.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "delays.h"

enum { SHOP = 8001, RATES, SLOW_MS = 300, CALLS = 300, QUEUED = 10 };

static const char OK[] = "HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n";

static struct sockaddr_in address_of(int port) {
    return (struct sockaddr_in){AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}};
}

static int connect_to(int port) {
    struct sockaddr_in address = address_of(port);
    int connection = socket(AF_INET, SOCK_STREAM, 0);
    MUST(connect(connection, (void *)&address, sizeof address) == 0);
    return connection;
}

static int ask(int connection, const char *path) {
    MUST(dprintf(connection, "GET %s HTTP/1.1\r\nHost: shop\r\n\r\n", path) > 0);
    return connection;
}

static int await_reply(int connection) {
    char reply[sizeof OK];
    MUST(recv(connection, reply, strlen(OK), MSG_WAITALL) == strlen(OK));
    return connection;
}

static void get(int port, const char *path, int times) {
    int connection = connect_to(port);
    while (times--) await_reply(ask(connection, path));
    close(connection);
}

__attribute__((noinline)) static void render_invoice(void) {
    for (uint64_t end_ns = now_ns() + SLOW_MS * 1000000ull; now_ns() < end_ns;)
        for (volatile int line = 0; line < 100000; line++) {}
}

static void handle(const char *request) {
    if (strstr(request, "/checkout")) get(RATES, "/exchange", 1);
    if (strstr(request, "/orders")) get(RATES, "/price", CALLS);
    if (strstr(request, "/invoice")) render_invoice();
    if (strstr(request, "/exchange")) usleep(SLOW_MS * 1000);
    if (strstr(request, "/price")) usleep(SLOW_MS * 1000 / CALLS);
}

static pid_t start_server(const char *name, int port) {
    struct sockaddr_in address = address_of(port);
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    MUST(bind(listener, (void *)&address, sizeof address) == 0 && listen(listener, 2 * QUEUED) == 0);
    pid_t server = fork();
    if (server) return close(listener), server;
    prctl(PR_SET_NAME, name), prctl(PR_SET_PDEATHSIG, SIGKILL), become_real_time(10);
    for (int connection; (connection = accept(listener, 0, 0)) >= 0; close(connection)) {
        char request[999];
        for (ssize_t bytes; (bytes = read(connection, request, sizeof request - 1)) > 0;) {
            request[bytes] = 0, handle(request);
            MUST(write(connection, OK, strlen(OK)) == strlen(OK));
        }
    }
    exit(1);
}

static void queue_behind_an_invoice(void) {
    int connections[1 + QUEUED] = {ask(connect_to(SHOP), "/invoice")};
    for (int at = 1; at <= QUEUED; at++) usleep(1000), connections[at] = ask(connect_to(SHOP), "/item");
    for (int at = 0; at <= QUEUED; at++) close(await_reply(connections[at]));
}

static void send_slow_request(const char *scene) {
    if (!strcmp(scene, "dependency")) get(SHOP, "/checkout", 1);
    else if (!strcmp(scene, "repeated")) get(SHOP, "/orders", 1);
    else if (!strcmp(scene, "code")) get(SHOP, "/invoice", 1);
    else if (!strcmp(scene, "queueing")) queue_behind_an_invoice();
    else MUST(!strcmp(scene, "healthy"));
}

int main(int count, char **arguments) {
    alarm(100);
    MUST(count == 2 && unshare(CLONE_NEWNET) == 0);
    MUST(ioctl(socket(AF_INET, SOCK_DGRAM, 0), SIOCSIFFLAGS, &(struct ifreq){.ifr_name = "lo", .ifr_flags = IFF_UP}) == 0);
    start_server("rates", RATES);
    pid_t shop = start_server("shop", SHOP);
    // The client can send while the shop computes on its CPU.
    become_real_time(20), get(SHOP, "/item", 1);
    MUST(dprintf(creat("ready", 0666), "%d\n", shop) > 0);
    while (access("go", F_OK)) usleep(5000);

    for (int round = 0; round < 3; round++) {
        for (int sent = 0; sent < 50; sent++) get(SHOP, "/item", 1), usleep(2000);
        send_slow_request(arguments[1]);
    }
    close(creat("done", 0666)), pause();
}
