// remote FILE   syncs a write to FILE, and then reads from a FUSE file system of its own, which takes 100 ms
// for the read, and 50 ms each for the lookup and the opening. A worker of io_uring sleeps meanwhile.
#define _GNU_SOURCE
#include <fcntl.h>
#include <linux/fuse.h>
#include <linux/io_uring.h>
#include <sched.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include "delays.h"

static char page[4096];

static void answer(int device, const struct fuse_in_header *request, int error, void *body, size_t bytes) {
    struct fuse_out_header header = {sizeof header + bytes, error, request->unique};
    MUST(writev(device, (struct iovec[]){{&header, sizeof header}, {body, bytes}}, 2) > 0);
}

// Every name is the same file, of one page.
static void serve(int device) {
    static union {
        struct fuse_in_header header;
        char bytes[FUSE_MIN_READ_BUFFER + (128 << 10)];
    } request;
    struct fuse_attr file = {.ino = 2, .size = sizeof page, .mode = S_IFREG | 0444, .nlink = 1};
#define ANSWER(type, ...) answer(device, &request.header, 0, &(type){__VA_ARGS__}, sizeof(type))
    while (read(device, &request, sizeof request) > 0) {
        switch (request.header.opcode) {
        case FUSE_INIT: ANSWER(struct fuse_init_out, 7, 31, sizeof page, FUSE_ASYNC_READ); break;
        case FUSE_LOOKUP: usleep(50000), ANSWER(struct fuse_entry_out, .nodeid = 2, .attr_valid = 99, .attr = file); break;
        case FUSE_OPEN: usleep(50000), ANSWER(struct fuse_open_out, 0); break;
        case FUSE_READ: usleep(100000), answer(device, &request.header, 0, page, sizeof page); break;
        case FUSE_FORGET: break;
        default: answer(device, &request.header, -38 /* ENOSYS */, NULL, 0);
        }
    }
}

// The worker is born in this thread's io_uring_enter, does nothing once, and then waits for more.
static void start_worker(void) {
    struct io_uring_params layout = {0};
    int ring = syscall(SYS_io_uring_setup, 1, &layout), access = PROT_READ | PROT_WRITE;
    MUST(ring >= 0);
    char *queue = mmap(NULL, sizeof page, access, MAP_SHARED, ring, IORING_OFF_SQ_RING);
    struct io_uring_sqe *entries = mmap(NULL, sizeof page, access, MAP_SHARED, ring, IORING_OFF_SQES);
    entries[0] = (struct io_uring_sqe){.opcode = IORING_OP_NOP, .flags = IOSQE_ASYNC};
    __atomic_store_n((unsigned *)(queue + layout.sq_off.tail), 1, __ATOMIC_RELEASE);
    MUST(syscall(SYS_io_uring_enter, ring, 1, 1, IORING_ENTER_GETEVENTS, NULL, 0) == 1);
}

int main(int count, char **arguments) {
    alarm(100);
    MUST(unshare(CLONE_NEWNS) == 0 && mount("", "/", "", MS_REC | MS_PRIVATE, NULL) == 0);
    int device = open("/dev/fuse", O_RDWR);
    sprintf(page, "fd=%d,rootmode=40000,user_id=0,group_id=0", device);
    MUST(mkdir("remote", 0777) == 0 && mount("slow", "remote", "fuse", 0, page) == 0);
    if (!fork()) {
        prctl(PR_SET_NAME, "file_server"), prctl(PR_SET_PDEATHSIG, SIGKILL);
        serve(device), _exit(0);
    }
    close(device);
    start_worker();
    int local = creat(arguments[1], 0666);
    for (int pages = 0; pages < 4096; pages++) MUST(write(local, page, sizeof page) > 0);
    MUST(fsync(local) == 0);
    MUST(read(open("remote/far", O_RDONLY), page, sizeof page) == sizeof page);
}
