// periodic CYCLES   works for 1 ms in every 5 ms, as an audio thread does, and skips the periods that it has missed.
#include <time.h>

#include "delays.h"

#define PERIOD_NS 5000000

int main(int count, char **arguments) {
    MUST(count == 2);
    for (long cycles = atol(arguments[1]); cycles--; burn(1)) {
        uint64_t due_ns = (now_ns() / PERIOD_NS + 1) * PERIOD_NS;
        clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &(struct timespec){due_ns / 1000000000, due_ns % 1000000000}, NULL);
    }
}
