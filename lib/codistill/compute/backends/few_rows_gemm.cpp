// A linear layer's forward pass for a few tokens, as in generation. Its time is that of reading the weight,
// so it reads each value once, in place, and widens bfloat16 in registers. Here b is the weight [n, k].
#include <vector>

#include "codistill/compute/backends/tiles.hpp"
#include "codistill/compute/detail/launch.hpp"
#include "codistill/compute/gemm.hpp"
#include "codistill/compute/math_mode.hpp"

namespace codistill::detail {
namespace {

constexpr Index kMostFewRows = 4;
constexpr Index kStep = 2 * kLanes;  ///< Along k.

/// kStep values as two vectors. Of bfloat16, those are the even and the odd ones.
template <class T>
std::array<Lanes, 2> load_step(const T* from) {
  if constexpr (std::is_same_v<T, float>) {
    return {load_lanes(from), load_lanes(from + kLanes)};
  } else {
    using Words = std::uint32_t __attribute__((vector_size(sizeof(Lanes))));
    Words pairs;
    std::memcpy(&pairs, from, sizeof(pairs));
    return {reinterpret_cast<Lanes>(pairs << 16), reinterpret_cast<Lanes>(pairs & 0xFFFF0000)};
  }
}

/// `left` is `a` as load_step() gives it: [k / kStep, Rows, 2] vectors.
template <class T, Index Rows>
__attribute__((flatten)) void multiply_columns(const Gemm& p, const Lanes* left, Range columns) {
  constexpr Index kBytesAhead = 4096, kLine = 64;
  const T* weight = p.b.data.as<T>() + columns.first * p.k;
  for (Index column = columns.first; column < columns.end(); ++column) {
    Lanes sums[Rows][2] = {};
    for (const Lanes* a = left; a < left + p.k / kStep * Rows * 2; weight += kStep) {
      for (Index byte = 0; byte < kStep * Index{sizeof(T)}; byte += kLine)
        __builtin_prefetch(reinterpret_cast<const char*>(weight) + kBytesAhead + byte, 0, 2);
      const std::array<Lanes, 2> right = load_step(weight);
#pragma GCC unroll 8
      for (Index i = 0; i < 2 * Rows; ++i)
        sums[i / 2][i % 2] = multiply_add(*a++, right[i % 2], sums[i / 2][i % 2]);
    }
    p.result.visit([&](auto* results) {
#pragma GCC unroll 4
      for (Index r = 0; r < Rows; ++r) {
        auto& result = results[r * p.n + column];
        result = sum_of_lanes(sums[r][0] + sums[r][1]) + (p.accumulate ? static_cast<float>(result) : 0);
      }
    });
  }
}

template <class T>
void multiply_few_rows(const Gemm& p, const T* a) {
  constexpr Index kColumnsOfAThread = 64;
  constexpr std::array kKernels{multiply_columns<T, 1>, multiply_columns<T, 2>, multiply_columns<T, 3>,
                                multiply_columns<T, kMostFewRows>};
  thread_local std::vector<Lanes> scratch;
  scratch.clear();
  for (Index k = 0; k < p.k; k += kStep) {
    for (Index r = 0; r < p.m; ++r) {
      for (const Lanes half : load_step(a + r * p.k + k)) scratch.push_back(half);
    }
  }
  const Lanes* left = scratch.data();
  launch("gemm of few rows", divide_up(p.n, kColumnsOfAThread), [&](Index block) {
    kKernels[p.m - 1](p, left, Range{0, p.n}.block(block, kColumnsOfAThread));
  });
}

}  // namespace

bool try_few_rows_gemm(const Gemm& p) {
  constexpr Index kLeastWeights = 1 << 16;
  if (p.m > kMostFewRows || p.a.transposed || !p.b.transposed || p.k % kStep != 0 ||
      p.n * p.k < kLeastWeights || math_mode().is_reproducible)
    return false;
  p.a.data.visit([&](const auto* a) { multiply_few_rows(p, a); });
  return true;
}

}  // namespace codistill::detail
