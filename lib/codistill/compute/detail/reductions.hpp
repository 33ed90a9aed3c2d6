#pragma once

#include <cfloat>
#include <cmath>

#include "codistill/compute/detail/math.hpp"
#include "codistill/compute/detail/packs.hpp"

// Reductions along the rows of a row-major matrix. On a GPU a Kokkos thread team shares a row, and
// neighbouring threads read neighbouring values. On a CPU vector lanes do the same.
namespace codistill::detail {

/// One row, as the body of for_each_row sees it. On a GPU all threads of the team run that body, so it writes
/// memory only inside for_each() and once(), and all threads make the same calls.
///
/// A column always goes to the same thread, which may read back what it wrote there. The order of a reduction
/// depends on the width alone, never on the other rows.
///
/// The calls that take this row of some tensors pass their elements on, as zip() does. They give each thread
/// whole packs, so a thread may read back only what it wrote in a call of the same kind.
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

  /// body(c, tensors[c]...) for each column.
  template <class Body, class First, class... Others>
  KOKKOS_FORCEINLINE_FUNCTION void for_each(const Body& body, First tensor, Others... others) const {
    if constexpr (kDeviceIsHost) {
      for_each([&](Index c) { body(c, tensor[c], others[c]...); });
    } else {
      for (Index c = team_->team_rank() * kPack; c < width_; c += team_->team_size() * kPack) {
        // The mask changes nothing, but shows the compiler a column's last bits.
        zip(
            at_most(kPack, width_ - c), [&](Index i, auto&... values) { body((c & -kPack) + i, values...); },
            tensor + c, (others + c)...);
      }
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

  /// The sum of term(c, tensors[c]...). A GPU takes it in float32, since each thread has few terms.
  template <class Term, class First, class... Others>
  KOKKOS_FORCEINLINE_FUNCTION double sum(const Term& term, First tensor, Others... others) const {
    if constexpr (kDeviceIsHost) {
      return sum([&](Index c) { return term(c, tensor[c], others[c]...); });
    } else {
      float total = 0;
      for_each([&](Index c, const auto&... values) { total += term(c, values...); }, tensor, others...);
      team_->team_reduce(Kokkos::Sum<float>(total));
      return total;
    }
  }

  /// The largest term(c) that is not NaN.
  template <class Term>
  KOKKOS_FORCEINLINE_FUNCTION float max(const Term& term) const {
    return reduce<Kokkos::Max<float>>(-INFINITY, term, [](float a, float b) { return b > a ? b : a; });
  }

  /// log Σ exp(x) = largest + of_rest. Kept apart, the two lose no digits to a large x.
  struct LogSum {
    float largest, of_rest;
  };

  /// Of x = scale · values[c]. A GPU reads them once: each thread rescales its sum when it finds a larger
  /// one.
  template <class T>
  KOKKOS_FORCEINLINE_FUNCTION LogSum log_sum_exp(const T* values, float scale = 1) const {
    if constexpr (kDeviceIsHost) {
      const float largest = max([&](Index c) { return values[c] * scale; });
      return {largest, logarithm(static_cast<float>(
                           sum([&](Index c) { return exponential(values[c] * scale - largest); })))};
    } else {
      float own_largest = -FLT_MAX, total = 0;
      for_each(
          [&](Index, float value) {
            const float x = value * scale, ratio = exponential(-std::fabs(x - own_largest));
            total = x > own_largest ? total * ratio + 1 : total + ratio;
            own_largest = x > own_largest ? x : own_largest;
          },
          values);
      float largest = own_largest;
      team_->team_reduce(Kokkos::Max<float>(largest));
      total *= exponential(own_largest - largest);
      team_->team_reduce(Kokkos::Sum<float>(total));
      return {largest, logarithm(total)};
    }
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
    // In halves, since a chain of fifteen joins takes longer than a short row does.
#ifndef __CUDACC__  // nvcc warns of this pragma.
#pragma GCC unroll 4
#endif
    for (Index half = kLanes / 2; half > 0; half /= 2) {
#pragma omp simd
      for (Index lane = 0; lane < half; ++lane) lanes[lane] = join(lanes[lane], lanes[lane + half]);
    }
    return lanes[0];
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
    const Index threads = std::clamp<Index>(divide_up(width, kPack * kWarp) * kWarp, kWarp, kMostTeamThreads);
    launch_teams(label, rows, static_cast<int>(threads), 0, kernel);
  }
}

}  // namespace codistill::detail
