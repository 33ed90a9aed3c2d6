// The linker sends every call of gemm() and Network::forward() through here. Their times are printed at the
// exit.
#include <cstdio>

#include "codistill/compute/gemm.hpp"
#include "codistill/core/clock.hpp"
#include "codistill/nn/network.hpp"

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
using Forward = void(Network* network, Floats weights, const Batch& batch, Floats outputs, DropoutKey key);
Forward real_forward asm("__real_" FORWARD_SYMBOL);
Forward timed_forward asm("__wrap_" FORWARD_SYMBOL);

void timed_gemm(const Gemm& args) {
  static TotalTime total{"gemm"};
  const Stopwatch stopwatch;
  real_gemm(args);
  total.seconds += stopwatch.seconds();
}

void timed_forward(Network* network, Floats weights, const Batch& batch, Floats outputs, DropoutKey key) {
  static const Network* const own = network;  // A step runs its own network first.
  static TotalTime total{"the peers' forward passes"};
  const Stopwatch stopwatch;
  real_forward(network, weights, batch, outputs, key);
  if (network != own) total.seconds += stopwatch.seconds();
}

}  // namespace codistill
