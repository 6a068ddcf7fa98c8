// Calls shop::Cart::add six times. The kernel's return probe would abort it at its first exception.
#include <unistd.h>

#include <cstdio>
#include <stdexcept>

namespace shop {
struct Cart {
    void add(int ms);
    void add(const char *name);
};

// It ends by jumping into the C library.
__attribute__((noipa)) void Cart::add(int ms) {
    if (ms < 0) throw std::out_of_range("negative");
    usleep(1000 * ms);
}

__attribute__((noipa)) void Cart::add(const char *name) { std::printf("added %s\n", name), std::fflush(stdout); }
}  // namespace shop

int main() {
    shop::Cart cart;
    for (int ms : {20, -1, 1, -1, 1}) {
        try {
            cart.add(ms);
        } catch (const std::exception &) {
            std::puts("caught");
        }
    }
    cart.add("milk");
}
