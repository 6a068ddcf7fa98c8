# Makes disk.img on the host, from the Debian packages that are unpacked in the folders $@.
# Whatever no server loads is left out, since the guest copies slowly.
mkdir -p disk/usr/lib disk/var/lib disk/etc
for root; do
    tar -C "$root" -c --exclude=share/doc --exclude=share/man --exclude=share/locale --exclude=i18n --exclude='perl*' \
        --exclude=bitcode --exclude='libLLVM*' --exclude='libz3*' usr | tar -C disk -x
done
printf '%s\n' root:x:0:0::/:/bin/sh postgres:x:100:100::/:/bin/sh >disk/etc/passwd

if [ -e disk/usr/lib/postgresql ]; then
    programs=$(echo disk/usr/lib/postgresql/*/bin) data=disk/var/lib/postgresql/main
    mv $programs/postgres-server $programs/postgres
    export PGHOST=$PWD PGUSER=postgres
    # PostgreSQL refuses root.
    as_nobody='unshare --map-user=65534 --map-group=65534'
    $as_nobody "$1/initdb" -D $data -U postgres -A trust --no-locale --no-sync --wal-segsize 1 >/dev/null
    $as_nobody "$1/postgres-server" -D $data -k "$PWD" -c listen_addresses= -c fsync=off -c min_wal_size=2MB \
        -c max_wal_size=4MB 2>/dev/null &
    until "$1/pg_isready" -q; do kill -0 $!; sleep 0.05; done
    "$1/pgbench" -i -q -s 2 2>/dev/null || status=$?
    kill -INT $!; wait
    [ -z "$status" ]
fi

"$MKE2FS" -q -t ext4 -b 4096 -E lazy_itable_init=0 -d disk disk.img $(($(du -sm disk | cut -f1) + 64))M
rm -r disk
