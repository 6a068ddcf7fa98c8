# A job reads the same 25 MiB again and again under a limit of 16 MiB. machine.data has no target.
echo +memory >/sys/fs/cgroup/cgroup.subtree_control
cgroup=/sys/fs/cgroup/reports; mkdir $cgroup; echo 16M >$cgroup/memory.max
dd if=/dev/zero of=/var/lib/table bs=1M count=25 oflag=direct 2>/dev/null
job='echo $$ >/sys/fs/cgroup/reports/cgroup.procs
    for pass in 1 2 3 4 5 6; do dd if=/var/lib/table of=/dev/null bs=64k 2>/dev/null; done'
record --full -- sh -c "$job"
launch record --full -o machine.data; await machine.data; settle
sh -c "$job"; stop
