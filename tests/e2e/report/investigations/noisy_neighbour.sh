# Redis shares CPU 1 with a batch job that has four times its weight.
make_pod batch reindex-2xk job 400; batch=$container
make_pod shop cache-0 redis 100
background work_a cpu:1 join:$container exec:$(which redis-server) --bind 127.0.0.1 --save '' >redis.log
await_line redis.log 'Ready to accept'
background work_a cpu:1 join:$batch exec:$(which python3) -c "
import zlib
text = open('/usr/bin/python3', 'rb').read()
open('compressing', 'w')
while True: zlib.compress(text)"
await compressing
background work_a cpu:2 exec:$(which redis-benchmark) -l -q -t get -c 4 -n 100000000 >load; await_line load GET
(on_node taskset d perfweave record --full --duration 1s 2>>log)
