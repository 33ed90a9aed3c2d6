#pragma once

#include <bit>
#include <cmath>

#include "codistill/compute/detail/launch.hpp"

// Reductions along the rows or the columns of a row-major matrix. On a GPU a Kokkos thread team shares a row,
// or a tile of columns, and neighbouring threads read neighbouring values. On a CPU vector lanes do the same.
namespace codistill::detail {

/// One row, as the body of for_each_row sees it. On a GPU all threads of the team run that body, so it writes
/// memory only inside for_each() and once(), and all threads make the same calls.
///
/// A column always goes to the same thread, which may read back what it wrote there. The order of a reduction
/// depends on the width alone, never on the other rows.
class Row {
 public:
  KOKKOS_FORCEINLINE_FUNCTION Row(Index index, int width, const ThreadTeam* team)
      : index_(index), width_(width), team_(team) {}

  KOKKOS_FORCEINLINE_FUNCTION Index index() const { return index_; }
  /// The same row, cut to its first columns.
  KOKKOS_FORCEINLINE_FUNCTION Row first(Index columns) const {
    return {index_, static_cast<int>(columns), team_};
  }

  /// body(c) for each column.
  template <class Body>
  KOKKOS_FORCEINLINE_FUNCTION void for_each(const Body& body) const {
    if constexpr (kDeviceIsHost) {
      const Index in_vectors = width_ - width_ % kShortVector;
#pragma omp simd
      for (Index c = 0; c < in_vectors; ++c) body(c);
      for_last_columns(in_vectors, body);
    } else {
      for (Index c = team_->team_rank(); c < width_; c += team_->team_size()) body(c);
    }
  }

  /// body() on one thread. The others wait for it.
  template <class Body>
  KOKKOS_FORCEINLINE_FUNCTION void once(const Body& body) const {
    if (kDeviceIsHost || team_->team_rank() == 0) body();
    if constexpr (!kDeviceIsHost) team_->team_barrier();
  }

  /// The sum of term(c). Every thread gets the result of a reduction.
  template <class Term>
  KOKKOS_FORCEINLINE_FUNCTION double sum(const Term& term) const {
    return reduce<Kokkos::Sum<double>>(0.0, term, [](double a, double b) { return a + b; });
  }

  /// The largest term(c) that is not NaN.
  template <class Term>
  KOKKOS_FORCEINLINE_FUNCTION float max(const Term& term) const {
    return reduce<Kokkos::Max<float>>(-INFINITY, term, [](float a, float b) { return b > a ? b : a; });
  }

  /// The first column for which holds(c) is true, or the width.
  template <class Predicate>
  KOKKOS_FORCEINLINE_FUNCTION int find(const Predicate& holds) const {
    const int none = width_;
    return reduce<Kokkos::Min<int>>(
        none, [&](Index c) { return holds(c) ? static_cast<int>(c) : none; },
        [](int a, int b) { return b < a ? b : a; });
  }

 private:
  static constexpr int kLanes = 16;
  static constexpr int kShortVector = 8;  ///< Rows are often only ten wide.

  /// The bound shows the compiler that a vector loop would not pay here.
  template <class Body>
  KOKKOS_FORCEINLINE_FUNCTION void for_last_columns(Index first, const Body& body) const {
    for (Index i = 0; i < kShortVector - 1 && first + i < width_; ++i) body(first + i);
  }

  /// A sum in one variable cannot be vectorised, so there is one for each lane.
  template <class T, class Term, class Join>
  KOKKOS_FORCEINLINE_FUNCTION static T reduce_in_lanes(Index count, T identity, const Term& term,
                                                       const Join& join) {
    T lanes[kLanes];
    for (T& lane : lanes) lane = identity;
    for (Index start = 0; start < count; start += kLanes) {
#pragma omp simd
      for (Index lane = 0; lane < kLanes; ++lane) lanes[lane] = join(lanes[lane], term(start + lane));
    }
    for (const T lane : lanes) identity = join(identity, lane);
    return identity;
  }

  template <class Reducer, class T, class Term, class Join>
  KOKKOS_FORCEINLINE_FUNCTION T reduce(T identity, const Term& term, const Join& join) const {
    if constexpr (kDeviceIsHost) {
      Index done = width_ - width_ % kLanes;
      T result = done > 0 ? reduce_in_lanes(done, identity, term, join) : identity;
      if (done + kShortVector <= width_) {
        decltype(term(0)) terms[kShortVector];
#pragma omp simd
        for (Index i = 0; i < kShortVector; ++i) terms[i] = term(done + i);
        for (const auto each : terms) result = join(result, each);
        done += kShortVector;
      }
      for_last_columns(done, [&](Index c) { result = join(result, term(c)); });
      return result;
    } else {
      T result = identity;
      for_each([&](Index c) { result = join(result, term(c)); });
      team_->team_reduce(Reducer(result));
      return result;
    }
  }

  Index index_;
  int width_;
  const ThreadTeam* team_;  ///< Null on a CPU.
};

// These are types and not lambdas, because nvcc allows no lambda's first capture inside `if constexpr`.
template <class Body>
struct RowKernel {
  /// Flattened, because a loop that calls a lambda is not vectorised.
  __attribute__((flatten)) void operator()(Index row) const {
    const Body local = body;
    local(Row(row, width, nullptr));
  }
  KOKKOS_FORCEINLINE_FUNCTION void operator()(const ThreadTeam& team) const {
    body(Row(team.league_rank(), width, &team));
  }

  Body body;
  int width;
};

/// body(row) for each Row of a matrix [rows, width], in one launch.
template <class Body>
void for_each_row(const char* label, Index rows, Index width, const Body& body) {
  const RowKernel<Body> kernel{body, static_cast<int>(width)};
  if constexpr (kDeviceIsHost) {
    launch(label, rows, kernel);
  } else {
    constexpr Index kWarp = 32;
    constexpr Index kColumnsPerThread = 4;
    const Index threads = std::clamp<Index>(width / kColumnsPerThread, kWarp, kMostTeamThreads);
    launch_teams(label, rows, static_cast<int>(std::bit_floor<std::uint64_t>(threads)), 0, kernel);
  }
}

template <class Term, class Store>
struct ColumnKernel {
  static constexpr Index kStrip = kDeviceIsHost ? 256 : 1;
  static constexpr int kPartialSums = kMostTeamThreads;

  /// One thread goes down a strip of columns.
  KOKKOS_FORCEINLINE_FUNCTION void operator()(Index strip) const {
    const ColumnKernel local = *this;
    const Index first = strip * kStrip;
    const Index count = first + kStrip < width ? kStrip : width - first;
    float totals[kStrip] = {};
    for (Index r = 0; r < local.rows; ++r) {
#pragma omp simd
      for (Index c = 0; c < count; ++c) totals[c] += local.term(r, first + c);
    }
    for (Index c = 0; c < count; ++c) local.store(first + c, totals[c]);
  }

  /// A team takes a tile of columns. The partial sums, [kPartialSums / tile, tile], are then added as a tree.
  KOKKOS_FORCEINLINE_FUNCTION void operator()(const ThreadTeam& team) const {
    auto* partial = static_cast<float*>(team.team_shmem().get_shmem(kPartialSums * sizeof(float)));
    const Index first = Index{team.league_rank()} * tile;
    for (int i = team.team_rank(); i < kPartialSums; i += team.team_size()) {
      const Index c = first + i % tile;
      float sum = 0;
      for (Index r = c < width ? i / tile : rows; r < rows; r += kPartialSums / tile) sum += term(r, c);
      partial[i] = sum;
    }
    team.team_barrier();
    for (int half = kPartialSums / 2; half >= tile; half /= 2) {
      for (int i = team.team_rank(); i < half; i += team.team_size()) partial[i] += partial[i + half];
      team.team_barrier();
    }
    for (int i = team.team_rank(); i < tile && first + i < width; i += team.team_size()) {
      store(first + i, partial[i]);
    }
  }

  Term term;
  Store store;
  Index rows, width;
  int tile;
};

/// store(c, the sum of term(r, c) over the rows) for each column of a matrix [rows, width], in one launch.
template <class Term, class Store>
void sum_each_column(const char* label, Index rows, Index width, const Term& term, const Store& store) {
  using Kernel = ColumnKernel<Term, Store>;
  constexpr Index kWarp = 32;
  const auto tile = static_cast<int>(std::bit_ceil<std::uint64_t>(std::min(width, kWarp)));
  const Kernel kernel{term, store, rows, width, tile};
  if constexpr (kDeviceIsHost) {
    launch(label, divide_up(width, Kernel::kStrip), kernel);
  } else {
    launch_teams(label, divide_up(width, tile), kMostTeamThreads, Kernel::kPartialSums * sizeof(float),
                 kernel);
  }
}

}  // namespace codistill::detail
