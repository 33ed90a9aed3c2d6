// The linker sends every call of multiply() through here. The time that they took is printed at the exit.
#include <cstdio>

#include "codistill/compute/matmul.hpp"
#include "codistill/core/clock.hpp"

namespace codistill {

void real_multiply(const Product& product) asm("__real__ZN9codistill8multiplyERKNS_7ProductE");
void timed_multiply(const Product& product) asm("__wrap__ZN9codistill8multiplyERKNS_7ProductE");

void timed_multiply(const Product& product) {
  static struct Total {
    double seconds = 0;
    ~Total() { std::fprintf(stderr, "seconds in products: %f\n", seconds); }
  } total;
  const Stopwatch stopwatch;
  real_multiply(product);
  total.seconds += stopwatch.seconds();
}

}  // namespace codistill
