// Runs a command while the kernel times its BPF programs. The timing ends with the command, and no sysctl changes.

#include <fcntl.h>
#include <linux/bpf.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <unistd.h>

int main(int count, char **arguments) {
    union bpf_attr attributes = {.enable_stats.type = BPF_STATS_RUN_TIME};
    int timing = syscall(SYS_bpf, BPF_ENABLE_STATS, &attributes, sizeof attributes.enable_stats);
    if (count > 1 && timing >= 0 && fcntl(timing, F_SETFD, 0) == 0)
        execvp(arguments[1], arguments + 1);
    perror("bpf_stats");
    return 1;
}
