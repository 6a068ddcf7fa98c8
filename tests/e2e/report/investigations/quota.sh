# A web server in a Docker container has 20 ms in each 100 ms, and needs twice that.
id=$(echo api | sha256sum | cut -c-64)
container=/sys/fs/cgroup/system.slice/docker-$id.scope
mkdir -p $container /var/lib/docker/containers/$id
echo +cpu >/sys/fs/cgroup/system.slice/cgroup.subtree_control
echo '{"Name": "/api"}' >/var/lib/docker/containers/$id/config.v2.json
background work_a join:$container exec:$(which python3) -c "
from http.server import *
HTTPServer(('127.0.0.1', 8000), SimpleHTTPRequestHandler).serve_forever()" 2>served
echo hello >page; eventually fetch 127.0.0.1:8000/page >/dev/null 2>&1
background sh -c 'while busybox wget -qO /dev/null 127.0.0.1:8000/page; do :; done'
set_quota $container 20000; eventually grep -q 'nr_throttled [1-9]' $container/cpu.stat
record --duration 2s
set_quota $container max; record --duration 2s -o after.data
