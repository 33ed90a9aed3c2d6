#pragma once

#include <Kokkos_Core.hpp>

#include "codistill/core/index.hpp"

// The names under which the project uses Kokkos. All of them mean the same from version 3.4 to 5.
namespace codistill {

using ExecutionSpace = Kokkos::DefaultExecutionSpace;
using MemorySpace = ExecutionSpace::memory_space;
using RangePolicy = Kokkos::RangePolicy<ExecutionSpace, Kokkos::IndexType<Index>>;

constexpr bool kDeviceIsHost = Kokkos::SpaceAccessibility<Kokkos::HostSpace, MemorySpace>::accessible;

}  // namespace codistill
