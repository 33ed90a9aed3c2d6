#include "codistill/core/device.hpp"

#include <fmt/core.h>

#include <array>
#include <cstdlib>

#include "codistill/core/kokkos.hpp"
#include "codistill/core/text.hpp"

#if defined(__SSE__)
#include <xmmintrin.h>
#endif

namespace codistill {
namespace {

// Adam's moments decay into denormal numbers, on which processors are many times slower.
void flush_denormals_on_this_thread() {
#if defined(__SSE__)
  constexpr unsigned kFlushResultsAndInputs = 0x8040;
  _mm_setcsr(_mm_getcsr() | kFlushResultsAndInputs);
#elif defined(__aarch64__)
  std::uint64_t control = 0;
  asm volatile("mrs %0, fpcr" : "=r"(control));
  asm volatile("msr fpcr, %0" : : "r"(control | 1U << 24));
#endif
}

}  // namespace

Device::Device() {
  // Kokkos would take --help, --device and --threads out of the real command line.
  std::string program = "codistill";
  std::string quiet = "--kokkos-disable-warnings";
  std::array<char*, 3> arguments{program.data(), quiet.data(), nullptr};
  int count = 2;
  Kokkos::initialize(count, arguments.data());
  flush_denormals_on_this_thread();
  using Host = Kokkos::DefaultHostExecutionSpace;
  Kokkos::parallel_for("flush denormals", Kokkos::RangePolicy<Host>(0, Host().concurrency()),
                       [](Index) { flush_denormals_on_this_thread(); });
}

Device::~Device() { Kokkos::finalize(); }

std::string Device::kind() { return kDeviceIsHost ? "cpu" : "gpu"; }

std::string Device::description() {
  return fmt::format("Kokkos {}.{}.{} {}, {}", KOKKOS_VERSION / 10000, KOKKOS_VERSION / 100 % 100,
                     KOKKOS_VERSION % 100, ExecutionSpace::name(), counted(threads(), "thread"));
}

int Device::threads() { return Kokkos::DefaultHostExecutionSpace().concurrency(); }

void Device::wait() { Kokkos::fence(); }

}  // namespace codistill
