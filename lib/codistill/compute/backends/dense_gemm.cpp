#include <array>

#include "codistill/compute/backends/tiles.hpp"
#include "codistill/compute/gemm.hpp"
#include "codistill/core/device.hpp"

// A linear layer's forward pass on a CPU, for few outputs, few rows or a small weight. The libraries copy
// both operands at every call, which such a gemm does not repay. Here b is transposed: it is the weight
// [n, k].
namespace codistill::detail {
namespace {

// All the registers but those for the operands.
constexpr Index kDotRows = kLanes == 16 ? 4 : 2;
constexpr Index kDotColumns = 5;

/// Dot products along k, which copy nothing and leave no lane idle however few the columns are. Rows and
/// columns beyond the edge repeat the last one.
void gemm_by_dot_products(const FloatGemm& p, Range rows, Range columns) {
  std::array<const float*, kDotRows> a{};
  std::array<const float*, kDotColumns> b{};
  for (Index r = 0; r < kDotRows; ++r) a[r] = p.a.data + std::min(rows.first + r, rows.end() - 1) * p.k;
  for (Index c = 0; c < kDotColumns; ++c)
    b[c] = p.b.data + std::min(columns.first + c, columns.end() - 1) * p.k;
  Lanes sums[kDotRows][kDotColumns] = {};
  const auto add = [&](const auto& load) {
    Lanes left[kDotRows];
#pragma GCC unroll 4
    for (Index r = 0; r < kDotRows; ++r) left[r] = load(a[r]);
#pragma GCC unroll 5
    for (Index c = 0; c < kDotColumns; ++c) {
      Lanes right = load(b[c]);
      keep_in_register(right);
#pragma GCC unroll 4
      for (Index r = 0; r < kDotRows; ++r) sums[r][c] = multiply_add(left[r], right, sums[r][c]);
    }
  };
  const Index whole = p.k - p.k % kLanes;
  for (Index k = 0; k < whole; k += kLanes) add([k](const float* row) { return load_lanes(row + k); });
  if (whole < p.k) add([&](const float* row) { return load_first_lanes(row + whole, p.k - whole); });
#pragma GCC unroll 4
  for (Index r = 0; r < kDotRows; ++r) {
#pragma GCC unroll 5
    for (Index c = 0; c < kDotColumns; ++c) {
      if (r >= rows.count || c >= columns.count) continue;
      float& result = p.result[(rows.first + r) * p.n + columns.first + c];
      result = sum_of_lanes(sums[r][c]) + (p.accumulate ? result : 0);
    }
  }
}

/// Copies only b, a cached panel at a time.
void gemm_by_panels(const FloatGemm& p) {
  constexpr Index kMostK = 512;
  thread_local std::vector<Lanes> scratch;
  for (const Range ks : Range{0, p.k}.blocks(in_whole_vectors(divide_up(p.k, divide_up(p.k, kMostK))))) {
    const Segment segment{0, 0, ks.count};
    for (const Range columns : Range{0, p.n}.blocks(kPanelWidth)) {
      const Index stride = in_whole_vectors(columns.count);
      float* panel = scratch_in(scratch, ks.count * stride);
      transpose(p.b.data + columns.first * p.k + ks.first, p.k, columns.count, ks.count, panel, stride);
      gemm_tiles({p.m, columns.count, p.a.data + ks.first, p.k, 1, panel, stride, p.result + columns.first,
                  p.n, p.accumulate || ks.first > 0},
                 {&segment, 1});
    }
  }
}

}  // namespace

bool try_dense_gemm(const FloatGemm& p) {
  constexpr Index kLeastMultiplications = 1 << 18;
  constexpr Index kSmallWeight = 1 << 16;
  const bool is_candidate = kLanes > 4 && !p.a.transposed && p.b.transposed && Device::threads() == 1 &&
                            p.n > 2 && p.m * p.n * p.k >= kLeastMultiplications;
  if (!is_candidate) return false;
  const bool is_deep = p.k >= 8 * kLanes;
  if (p.n < 2 * kLanes) {
    if (!is_deep) return false;
    for (const Range rows : Range{0, p.m}.blocks(kDotRows)) {
      for (const Range columns : Range{0, p.n}.blocks(kDotColumns)) gemm_by_dot_products(p, rows, columns);
    }
    return true;
  }
  const bool has_few_rows = p.m <= 128 && is_deep && p.m * p.n * p.k >= 8 * kLeastMultiplications;
  const bool has_small_weight = p.m >= 64 && p.n * p.k <= kSmallWeight;
  if (kLanes < 16 || !(has_few_rows || has_small_weight)) return false;  // With AVX2 the library is as fast.
  gemm_by_panels(p);
  return true;
}

}  // namespace codistill::detail
