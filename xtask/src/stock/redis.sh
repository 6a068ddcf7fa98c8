redis-server --port 0 --unixsocket redis.sock --save '' >redis.log &
trap "kill $!; wait" EXIT
until [ -e redis.sock ]; do kill -0 $!; sleep 0.02; done
# The harmonic mean of the four commands' rates.
redis-benchmark -s redis.sock --csv -n 60000 -t set,get,lpush,lrange_100 |
    awk -F '"' 'NR > 1 { seconds += 1 / $4 } END { print (NR - 1) / seconds, "a second" }'
