#!/bin/busybox sh
# The guest's only service. For each folder named on the console it unpacks the disk there, runs
# the folder's script, and packs the folder back onto the disk.
/bin/busybox --install -s /bin
mkdir -p /proc /sys /dev /tmp
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t devtmpfs devtmpfs /dev
mkdir /dev/pts && mount -t devpts devpts /dev/pts
mount -t cgroup2 cgroup2 /sys/fs/cgroup
mount -t tmpfs tmpfs /tmp
echo +cpu >/sys/fs/cgroup/cgroup.subtree_control
sysctl -qw kernel.perf_event_paranoid=2 kernel.perf_cpu_time_max_percent=0
ip link set lo up
disk=/dev/nvme0n1
while [ ! -e $disk ]; do sleep 0.1; done

while echo '@@ready' && read -r bytes folder; do
    mkdir -p "$folder" && cd "$folder" || continue
    head -c "$bytes" $disk | tar -x
    sh ./script </dev/null
    tar -cf - . | dd of=$disk bs=1M iflag=fullblock conv=sync oflag=direct 2>/dev/null
    cd / && rm -rf "$folder"
done
