#pragma once

#include <span>
#include <vector>

#include "codistill/compute/backends/tiles.hpp"
#include "codistill/core/dtype.hpp"

// AVX512-BF16 has one instruction that multiplies: in each lane it adds the dot product of two pairs of
// bfloat16 to a float32. So these kernels count the inner dimension in pairs, and an operand whose inner
// dimension is not the contiguous one is first interleaved.
// NOLINTBEGIN(portability-simd-intrinsics)
namespace codistill::detail {

/// Whether these kernels should run: the CPU has no matrix unit, and the rank has one thread.
bool uses_pair_kernels();

/// Two bfloat16. It has the type float so that the helpers that copy and transpose serve it too.
using Pair = float;

struct PairTiles {
  Index rows, columns;
  const BFloat16* a;
  Index a_row_stride, a_k_stride;  ///< In bfloat16, from one pair to the next.
  const Pair* b;                   ///< [pairs, b_stride], readable up to a whole number of vectors.
  Index b_stride;
  TypedPointer c;
  Index c_stride;
  bool accumulate = false;
  const float* partial = nullptr;  ///< [rows, partial_stride]: earlier sums, which are added too.
  Index partial_stride = 0;
};

/// c = (or +=) the sum of the segments. It takes at most kPanelWidth columns.
void gemm_pair_tiles(PairTiles tiles, std::span<const Segment> segments);

inline void gemm_pair_tiles(const PairTiles& tiles, Index pairs) {
  const Segment all{0, 0, pairs};
  gemm_pair_tiles(tiles, {&all, 1});
}

/// The distance between the rows of a packed left operand. An odd number of cache lines uses all cache sets.
constexpr Index kLeftPanelStride = kPanelWidth + kLanes;

inline const BFloat16* values_of(const Pair* pairs) { return reinterpret_cast<const BFloat16*>(pairs); }

inline __mmask32 first_bits(Index count) { return count >= 32 ? ~0U : (1U << std::max<Index>(count, 0)) - 1; }

/// Up to 32 values. The others are 0.
inline __m512i load_values(const BFloat16* from, Index count) {
  return _mm512_maskz_loadu_epi16(first_bits(count), from);
}

/// Up to 16 values as floats.
inline Lanes load_widened(const BFloat16* from, Index count) {
  const __m256i values = _mm256_maskz_loadu_epi16(first_bits(count), from);
  return reinterpret_cast<Lanes>(
      _mm512_maskz_slli_epi32(0xFFFF, _mm512_maskz_cvtepu16_epi32(0xFFFF, values), 16));
}

inline void store_rounded(BFloat16* to, Index count, Lanes values) {
  _mm256_mask_storeu_epi16(to, first_bits(count), reinterpret_cast<__m256i>(_mm512_cvtneps_pbh(values)));
}

/// Picks the 16-bit elements `low` + i · `step` and `high` + i · `step` for lane i. Those of a second vector
/// count from 32.
inline __m512i pair_indices(int low, int high, int step) {
  const __m512i lanes = _mm512_set_epi32(15, 14, 13, 12, 11, 10, 9, 8, 7, 6, 5, 4, 3, 2, 1, 0);
  return _mm512_add_epi32(_mm512_mullo_epi32(lanes, _mm512_set1_epi32(step * 0x10001)),
                          _mm512_set1_epi32(low | high << 16));
}

/// Lane i gets the pair of first[i] and second[i].
inline Lanes round_to_pairs(Lanes first, Lanes second) {
  return reinterpret_cast<Lanes>(_mm512_permutexvar_epi16(
      pair_indices(0, 16, 1), reinterpret_cast<__m512i>(_mm512_cvtne2ps_pbh(second, first))));
}

/// to[c] = the pair of first[c] and second[c], which is 0 if that is null. It fills whole vectors with zeros.
inline void interleave(const BFloat16* first, const BFloat16* second, Index count, Pair* to) {
  const __m512i lower = pair_indices(0, 32, 1), upper = pair_indices(16, 48, 1);
  for (Index c = 0; c < count; c += 2 * kLanes) {
    const __m512i a = load_values(first + c, count - c);
    const __m512i b = second != nullptr ? load_values(second + c, count - c) : _mm512_setzero_si512();
    _mm512_storeu_si512(to + c, _mm512_permutex2var_epi16(a, lower, b));
    if (count - c > kLanes) _mm512_storeu_si512(to + c + kLanes, _mm512_permutex2var_epi16(a, upper, b));
  }
}

/// to[p, c] = the pair of from[2p, c] and from[2p + 1, c].
inline void interleave_rows(const BFloat16* from, Index from_stride, Index rows, Index columns, Pair* to,
                            Index to_stride) {
  for (Index r = 0; r < rows; r += 2, from += 2 * from_stride, to += to_stride)
    interleave(from, r + 1 < rows ? from + from_stride : nullptr, columns, to);
}

/// to[p, r] = the pair of from[r, 2p] and from[r, 2p + 1]. It fills whole vectors with zeros.
void transpose_pairs(const BFloat16* from, Index from_stride, Index rows, Index columns, Pair* to,
                     Index to_stride);

}  // namespace codistill::detail
// NOLINTEND(portability-simd-intrinsics)
