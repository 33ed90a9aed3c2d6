#pragma once

#include "codistill/compute/detail/packs.hpp"

// Loops over elements. On a CPU each Kokkos work item is a run of elements that the compiler vectorises; on a
// GPU it is one element. Bodies are copied to the stack, where no store can alias their captures.
namespace codistill::detail {

/// body(i) for i in [0, count). The calls must not depend on each other.
template <class Body>
void for_each(const char* label, Index count, const Body& body) {
  constexpr Index kRun = kDeviceIsHost ? 4096 : 1;
  launch(
      label, divide_up(count, kRun), KOKKOS_LAMBDA(Index run) {
        const Body local = body;
        const Index end = (run + 1) * kRun < count ? (run + 1) * kRun : count;
#pragma omp simd
        for (Index i = run * kRun; i < end; ++i) local(i);
      });
}

/// body(row, column) for every element of a matrix, vectorised along its rows.
template <class Body>
void for_each(const char* label, Index rows, Index columns, const Body& body) {
  launch(
      label, kDeviceIsHost ? rows : rows * columns, KOKKOS_LAMBDA(Index item) {
        const Body local = body;
        const Index row = kDeviceIsHost ? item : item / columns;
        const Index first = kDeviceIsHost ? 0 : item % columns;
        const Index end = kDeviceIsHost ? columns : first + 1;
#pragma omp simd
        for (Index column = first; column < end; ++column) local(row, column);
      });
}

template <bool IsFlat, class Body>
struct RunKernel {
  static constexpr Index kLength = kDeviceIsHost ? 4096 : kPack;

  /// Flattened, because a loop that calls a lambda is not vectorised.
  __attribute__((flatten)) KOKKOS_INLINE_FUNCTION void operator()(Index item) const {
    const Body local = body;
    if constexpr (IsFlat) {
      local(Run{item * kLength, at_most(kLength, columns - item * kLength)});
    } else if constexpr (kDeviceIsHost) {
      local(Run{item * columns, columns, item});
    } else {
      const Index runs = divide_up(columns, kLength), row = item / runs,
                  column = (item - row * runs) * kLength;
      local(Run{row * columns + column, at_most(kLength, columns - column), row, column});
    }
  }

  Body body;
  Index columns;
};

/// body(run) for Runs that cover [0, count). On a GPU it moves large tensors faster than for_each().
template <class Body>
void for_each_run(const char* label, Index count, const Body& body) {
  using Kernel = RunKernel<true, Body>;
  launch(label, divide_up(count, Kernel::kLength), Kernel{body, count});
}

/// The same for a matrix.
template <class Body>
void for_each_run(const char* label, Index rows, Index columns, const Body& body) {
  launch(label, kDeviceIsHost ? rows : rows * divide_up(columns, kPack),
         RunKernel<false, Body>{body, columns});
}

/// Writes the sum of term(i) for i in [0, count) to device memory, without waiting for it. A CPU gives it to
/// one thread, so that their number cannot show in the result.
template <class T, class Term>
void sum_into(const char* label, Index count, T* total, const Term& term) {
  constexpr Index kWays = kDeviceIsHost ? 16 : 1;
  const Index length = kDeviceIsHost ? count : 1;
  launch_sum(
      label, kDeviceIsHost ? 1 : count, total, KOKKOS_LAMBDA(Index run, T & partial) {
        const Term local = term;
        const Index end = (run + 1) * length;
        Index i = run * length;
        T sums[kWays] = {};
        for (; i + kWays <= end; i += kWays) {
#pragma omp simd
          for (Index way = 0; way < kWays; ++way) sums[way] += local(i + way);
        }
        for (; i < end; ++i) partial += local(i);
        for (const T sum : sums) partial += sum;
      });
}

}  // namespace codistill::detail
