#include "codistill/compute/gemm.hpp"

#if defined(__AVX512BF16__)
#include <utility>

#include "codistill/compute/backends/avx512_bf16/pairs.hpp"
#include "codistill/core/heartbeat.hpp"

// A block of b is packed into panels that stay in the second-level cache. A few rows of `a` at a time then
// pass over all its panels, so the result is written along its rows.
namespace codistill::detail {
namespace {

constexpr Index kPackedValues = 1 << 17;  ///< Of b, at a time.
/// A panel of so few stays in the first-level cache, so many rows pass over it in one call.
constexpr Index kShortPairs = 128;

/// The longest pieces of at most `most` that cut a length evenly, as multiples of `unit`.
Index even_piece(Index length, Index most, Index unit) {
  return divide_up(divide_up(length, divide_up(length, most)), unit) * unit;
}

/// Packs from[ks, columns] into panels [pairs, stride] of kPanelWidth columns each.
void pack_panels(const BFloat16* from, Index from_stride, Range ks, Range columns, Pair* panels,
                 Index stride) {
  constexpr Index kRowsAhead = 16, kLine = 32;
  const Index panel_size = divide_up(ks.count, 2) * stride;
  for (Index k = 0; k < ks.count; k += 2) {
    const BFloat16* row = from + (ks.first + k) * from_stride + columns.first;
    for (Index c = 0; c < columns.count; c += kLine) {
      __builtin_prefetch(row + kRowsAhead * from_stride + c, 0, 2);
      __builtin_prefetch(row + (kRowsAhead + 1) * from_stride + c, 0, 2);
    }
    Pair* to = panels + k / 2 * stride;
    for (const Range panel : Range{0, columns.count}.blocks(kPanelWidth)) {
      interleave(row + panel.first, k + 1 < ks.count ? row + from_stride + panel.first : nullptr, panel.count,
                 std::exchange(to, to + panel_size));
    }
  }
}

const Pair* pack_right(const BFloat16Gemm& p, Range ks, Range columns) {
  thread_local std::vector<Lanes> scratch;
  const Index panel_size = divide_up(ks.count, 2) * kPanelWidth;
  Pair* panels = scratch_in(scratch, divide_up(columns.count, kPanelWidth) * panel_size);
  if (!p.b.transposed) {
    pack_panels(p.b.data, p.n, ks, columns, panels, kPanelWidth);
    return panels;
  }
  for (Pair* to = panels; const Range panel : columns.blocks(kPanelWidth)) {
    transpose_pairs(p.b.data + panel.first * p.k + ks.first, p.k, panel.count, ks.count,
                    std::exchange(to, to + panel_size), kPanelWidth);
  }
  return panels;
}

/// Some rows of `a`, for some k. They are read where they lie unless they are transposed, or end in half a
/// pair.
class LeftBlock {
 public:
  LeftBlock(const BFloat16Gemm& p, Range rows, Range ks) {
    thread_local std::vector<Lanes> scratch;
    const Index pairs = divide_up(ks.count, 2);
    if (p.a.transposed) {
      Pair* panels = scratch_in(scratch, divide_up(rows.count, kPanelWidth) * pairs * kLeftPanelStride);
      pack_panels(p.a.data, p.m, ks, rows, panels, kLeftPanelStride);
      *this = {values_of(panels), 2, 2 * kLeftPanelStride, 2 * pairs * kLeftPanelStride};
    } else if (ks.count % 2 != 0) {
      auto* copy = reinterpret_cast<BFloat16*>(scratch_in(scratch, rows.count * pairs));
      for (Index r = 0; r < rows.count; ++r)
        *std::copy_n(p.a.data + (rows.first + r) * p.k + ks.first, ks.count, copy + r * 2 * pairs) = 0;
      *this = {copy, 2 * pairs, 2, kPanelWidth * 2 * pairs};
    } else {
      *this = {p.a.data + rows.first * p.k + ks.first, p.k, 2, kPanelWidth * p.k};
    }
  }

  const BFloat16* row(Index r) const {
    return values + r / kPanelWidth * panel_stride + r % kPanelWidth * row_stride;
  }

  const BFloat16* values = nullptr;
  Index row_stride = 0, k_stride = 0, panel_stride = 0;

 private:
  LeftBlock(const BFloat16* start, Index of_rows, Index of_k, Index of_panels)
      : values(start), row_stride(of_rows), k_stride(of_k), panel_stride(of_panels) {}
};

/// Adds the products for some k to some rows of the result. `partial` [rows, n] holds the sums between two
/// such calls, unless it is null and the result can hold them itself.
void multiply_block(const BFloat16Gemm& p, Range rows, Range ks, float* partial) {
  const LeftBlock left(p, rows, ks);
  const Index pairs = divide_up(ks.count, 2);
  const bool writes_result = partial == nullptr || ks.end() == p.k;
  const TypedPointer to = writes_result ? p.result + rows.first * p.n : partial;
  const bool accumulate = partial == nullptr ? p.accumulate || ks.first > 0 : writes_result && p.accumulate;
  const Index most_columns = std::max<Index>(kPackedValues / ks.count / kPanelWidth, 1) * kPanelWidth;
  for (const Range columns : Range{0, p.n}.blocks(even_piece(p.n, most_columns, kPanelWidth))) {
    const Pair* panels = pack_right(p, ks, columns);
    for (Index r = 0, count = 0; r < rows.count; r += count) {
      count = std::min(rows.count - r, kPanelWidth - r % kPanelWidth);
      if (pairs > kShortPairs) count = rows_of_next_tile(count, tile_rows(columns.count));
      for (const Pair* b = panels; const Range panel : columns.blocks(kPanelWidth)) {
        const Index at = r * p.n + panel.first;
        gemm_pair_tiles({.rows = count,
                         .columns = panel.count,
                         .a = left.row(r),
                         .a_row_stride = left.row_stride,
                         .a_k_stride = left.k_stride,
                         .b = std::exchange(b, b + pairs * kPanelWidth),
                         .b_stride = kPanelWidth,
                         .c = to + at,
                         .c_stride = p.n,
                         .accumulate = accumulate,
                         .partial = partial != nullptr && ks.first > 0 ? partial + at : nullptr,
                         .partial_stride = p.n},
                        pairs);
      }
    }
    heartbeat();
  }
}

}  // namespace

bool try_dense_gemm(const BFloat16Gemm& p) {
  if (!uses_pair_kernels()) return false;
  // These bound the scratch memory.
  constexpr Index kMostRows = 2048, kMostPartialSums = 1 << 21;
  thread_local std::vector<Lanes> scratch;
  const Index depth = even_piece(p.k, p.a.transposed ? 512 : 2048, 2 * kLanes);
  // Rounding the sum after each block of k would lose digits.
  const bool keeps_partial = depth < p.k && p.result.dtype() == DType::bfloat16;
  const Index most_rows =
      keeps_partial ? std::clamp(kMostPartialSums / p.n, kPanelWidth, kMostRows) : kMostRows;
  for (const Range rows : Range{0, p.m}.blocks(even_piece(p.m, most_rows, kPanelWidth))) {
    float* partial = keeps_partial ? scratch_in(scratch, rows.count * p.n) : nullptr;
    for (const Range ks : Range{0, p.k}.blocks(depth)) multiply_block(p, rows, ks, partial);
  }
  return true;
}

}  // namespace codistill::detail
#else
bool codistill::detail::try_dense_gemm(const BFloat16Gemm& /*p*/) { return false; }
#endif
