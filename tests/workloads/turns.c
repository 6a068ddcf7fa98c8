// turns serve   answers HTTP on a loopback port, which it writes to the file `port`, and does nothing else.
// turns N       sends that server N requests, one at a time, and prints how long each took.
#include <arpa/inet.h>
#include <string.h>
#include <unistd.h>

#include "delays.h"

static const char REQUEST[] = "GET /items/1234 HTTP/1.1\r\nHost: shop.example\r\nAccept: */*\r\n\r\n";
static const char REPLY[] = "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok";

int main(int count, char **arguments) {
    struct sockaddr_in address = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}};
    int own = socket(AF_INET, SOCK_STREAM, 0);
    char buffer[999];
    alarm(600);
    if (strcmp(arguments[1], "serve") == 0) {
        MUST(bind(own, (void *)&address, sizeof address) == 0 && listen(own, 1) == 0);
        MUST(getsockname(own, (void *)&address, &(socklen_t){sizeof address}) == 0);
        FILE *port = fopen("port.new", "w");
        fprintf(port, "%d\n", ntohs(address.sin_port)), fclose(port), rename("port.new", "port");
        for (int connection; (connection = accept(own, 0, 0)) >= 0; close(connection))
            while (read(connection, buffer, sizeof buffer) > 0) MUST(write(connection, REPLY, strlen(REPLY)) > 0);
        return 0;
    }
    MUST(fscanf(fopen("port", "r"), "%hu", &address.sin_port) == 1);
    address.sin_port = htons(address.sin_port);
    MUST(connect(own, (void *)&address, sizeof address) == 0);
    // The quickest of ten batches counts, since a virtual machine's neighbours slow some of them.
    uint64_t batch = atol(arguments[1]) / 10, least_ns = -1;
    for (int batches = 0; batches < 10; batches++) {
        uint64_t start_ns = now_ns();
        for (uint64_t turn = 0; turn < batch; turn++)
            MUST(write(own, REQUEST, strlen(REQUEST)) > 0 && read(own, buffer, sizeof buffer) > 0);
        if (now_ns() - start_ns < least_ns) least_ns = now_ns() - start_ns;
    }
    printf("%lu ns each\n", least_ns / batch);
}
