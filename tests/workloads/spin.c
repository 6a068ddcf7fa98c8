// The function that samples are expected in. Each build gives it another name, so a symbol from
// the wrong file shows.
#define QUOTE(name) #name
#define NAME_OF(name) QUOTE(name)

const char spin_name[] = NAME_OF(SPIN);

__attribute__((noinline)) void SPIN(volatile int *is_over) {
    while (!*is_over) {
    }
}

void (*const spin_function)(volatile int *) = SPIN;
