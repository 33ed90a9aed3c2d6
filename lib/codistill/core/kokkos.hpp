#pragma once

#include <Kokkos_Core.hpp>

#include "codistill/core/index.hpp"

// The names under which the project uses Kokkos. What differs between versions 3.4 and 5 stays in here.
namespace codistill {

using ExecutionSpace = Kokkos::DefaultExecutionSpace;
using MemorySpace = ExecutionSpace::memory_space;

/// Without the command line, from which Kokkos would take --help, --device and --threads.
inline void initialize_kokkos(int gpu, int threads) {
#if KOKKOS_VERSION >= 30700
  Kokkos::initialize(
      Kokkos::InitializationSettings().set_device_id(gpu).set_num_threads(threads).set_disable_warnings(
          true));
#else
  Kokkos::initialize(Kokkos::InitArguments(threads, -1, gpu, true));
#endif
}

}  // namespace codistill
