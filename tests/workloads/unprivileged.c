// unprivileged none|tracing PROGRAM...   runs a program as nobody, with no capabilities or with
// CAP_BPF and CAP_PERFMON alone.
#define _GNU_SOURCE
#include <linux/capability.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#define NOBODY 65534

int main(int count, char **arguments) {
    if (count < 3 || prctl(PR_SET_KEEPCAPS, 1) || setgid(NOBODY) || setuid(NOBODY))
        return 99;
    if (!strcmp(arguments[1], "tracing")) {
        unsigned both = CAP_TO_MASK(CAP_BPF) | CAP_TO_MASK(CAP_PERFMON);
        struct __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3, 0};
        struct __user_cap_data_struct sets[2] = {{0, 0, 0}, {both, both, both}};
        if (syscall(SYS_capset, &header, sets) ||
            prctl(PR_CAP_AMBIENT, PR_CAP_AMBIENT_RAISE, CAP_BPF, 0, 0) ||
            prctl(PR_CAP_AMBIENT, PR_CAP_AMBIENT_RAISE, CAP_PERFMON, 0, 0))
            return 99;
    }
    execvp(arguments[2], arguments + 2);
    perror(arguments[2]);
    return 99;
}
