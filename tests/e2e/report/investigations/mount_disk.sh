# Puts disk.img on the guest's disk, which is free while a script runs, and uses its folders as the guest's own.
dd if=disk.img of=/dev/nvme0n1 bs=4M oflag=direct 2>/dev/null; rm disk.img
mkdir -p /disk /dev/shm; mount -t ext4 -o noatime /dev/nvme0n1 /disk; mount -t tmpfs none /dev/shm
use() { mkdir -p $2; mount --bind /disk/$1 $2; cleanup="umount -l $2; $cleanup"; }
cleanup="mount -o remount,ro /disk; $cleanup"
use etc /etc; use var/lib /var/lib
if [ -e /disk/usr/bin ]; then
    use usr /usr; use usr/lib /lib
    [ ! -e /usr/lib64 ] || use usr/lib64 /lib64
    PATH=$BIN:/bin:/usr/bin:$(echo /usr/lib/postgresql/*/bin)
fi
