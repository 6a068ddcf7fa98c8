# wprof, with switches and wake-ups alone. It must be on the path, as Debian does not package it.
env --default-signal wprof --record -d 1h -D out --no-stacks=all -f no-irq -f no-task-life 2>wprof.log &
until grep -qs '^Running' wprof.log; do kill -0 $!; sleep 0.02; done
"$@"
kill -INT $!; wait $!
sed -n 's/.*Drops (TOTAL): \([0-9]*\).*/\1 lost/p' wprof.log; rm wprof.log
