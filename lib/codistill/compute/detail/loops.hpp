#pragma once

#include "codistill/core/kokkos.hpp"

// The loop shapes of every kernel. On a CPU each Kokkos work item is a run of elements that the compiler
// vectorises; on a GPU it is one element. Bodies are copied to the stack, where no store can alias their
// captures.
namespace codistill::detail {

/// body(i) for i in [0, count). The calls must not depend on each other.
template <class Body>
void for_each(const char* label, Index count, const Body& body) {
  constexpr Index kRun = kDeviceIsHost ? 4096 : 1;
  Kokkos::parallel_for(
      label, RangePolicy(0, divide_up(count, kRun)), KOKKOS_LAMBDA(Index run) {
        const Body local = body;
        const Index end = (run + 1) * kRun < count ? (run + 1) * kRun : count;
#pragma omp simd
        for (Index i = run * kRun; i < end; ++i) local(i);
      });
}

/// body(row, column) for every element of a matrix, vectorised along its rows.
template <class Body>
void for_each(const char* label, Index rows, Index columns, const Body& body) {
  Kokkos::parallel_for(
      label, RangePolicy(0, kDeviceIsHost ? rows : rows * columns), KOKKOS_LAMBDA(Index item) {
        const Body local = body;
        const Index row = kDeviceIsHost ? item : item / columns;
        const Index first = kDeviceIsHost ? 0 : item % columns;
        const Index end = kDeviceIsHost ? columns : first + 1;
#pragma omp simd
        for (Index column = first; column < end; ++column) local(row, column);
      });
}

/// body(i) for i in [0, count), for bodies that have loops of their own.
template <class Body>
void for_each_item(const char* label, Index count, const Body& body) {
  Kokkos::parallel_for(label, RangePolicy(0, count), body);
}

/// The sum of term(i) for i in [first, end), in an order that only their count decides.
template <class Term>
KOKKOS_FORCEINLINE_FUNCTION double sum_in_order(Index first, Index end, const Term& term) {
  constexpr Index kWays = kDeviceIsHost ? 16 : 1;
  double sums[kWays] = {};
  for (; first + kWays <= end; first += kWays) {
#pragma omp simd
    for (Index way = 0; way < kWays; ++way) sums[way] += term(first + way);
  }
  double sum = 0;
  for (; first < end; ++first) sum += term(first);
  for (const double part : sums) sum += part;
  return sum;
}

/// Writes the sum of term(i) for i in [0, count) to device memory, without waiting for it. A CPU gives it to
/// one thread, so that their number cannot show in the result.
template <class Term>
void sum_into(const char* label, Index count, double* total, const Term& term) {
  const Index length = kDeviceIsHost ? count : 1;
  Kokkos::parallel_reduce(
      label, RangePolicy(0, kDeviceIsHost ? 1 : count),
      KOKKOS_LAMBDA(Index run, double& partial) {
        const Term local = term;
        partial += sum_in_order(run * length, (run + 1) * length, local);
      },
      Kokkos::View<double, MemorySpace, Kokkos::MemoryTraits<Kokkos::Unmanaged>>(total));
}

}  // namespace codistill::detail
