// Has functions with identical code, for a linker or the compiler to fold. With -DFAR it is the program's other unit.
#include <signal.h>
#include <sys/time.h>

#define KEPT __attribute__((noinline, noclone))
#define NO_TAIL_CALL asm volatile("")
#define SPIN for (is_over = 0; !is_over;)

extern volatile int is_over;

#ifdef FAR
KEPT void far(void) { SPIN; }
#else
volatile int is_over, calls;
static void end_step(int signal) { is_over = signal; }

void far(void);
KEPT void apple(void) { SPIN; }
KEPT void pear(void) { SPIN; }
KEPT void eat_apple(void) { apple(); NO_TAIL_CALL; }
KEPT void eat_pear(void) { pear(); NO_TAIL_CALL; }
KEPT void eat_far(void) { far(), calls++; }

static KEPT void left(void) { SPIN calls = 1; }
static KEPT void right(void) { SPIN calls = 1; }
KEPT void go_left(void) { left(), calls += 2; }
KEPT void go_right(void) { right(), calls += 3; }

// An alias is no twin, so the function has one name whichever its callers use.
KEPT void single(void) { SPIN calls = 2; }
void alias(void) __attribute__((alias("single")));
void (*volatile by_pointer)(void) = pear;

int main(void) {
    signal(SIGPROF, end_step);
    setitimer(ITIMER_PROF, &(struct itimerval){{0, 20000}, {0, 20000}}, 0);
    eat_apple(), eat_pear(), eat_far(), go_left(), go_right(), single(), alias(), by_pointer();
}
#endif
