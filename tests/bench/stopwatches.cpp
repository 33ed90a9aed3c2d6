// The linker sends every call of gemm() through here. Their time is printed at the exit.
#include <cstdio>

#include "codistill/compute/gemm.hpp"
#include "codistill/core/clock.hpp"

namespace codistill {
namespace {

struct TotalTime {
  ~TotalTime() { std::fprintf(stderr, "seconds in %s: %f\n", name, seconds); }

  const char* name;
  double seconds = 0;
};

}  // namespace

void real_gemm(const Gemm& args) asm("__real_" GEMM_SYMBOL);
void timed_gemm(const Gemm& args) asm("__wrap_" GEMM_SYMBOL);
void timed_gemm(const Gemm& args) {
  static TotalTime total{"gemm"};
  const Stopwatch stopwatch;
  real_gemm(args);
  total.seconds += stopwatch.seconds();
}

}  // namespace codistill
