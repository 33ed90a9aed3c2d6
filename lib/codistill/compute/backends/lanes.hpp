#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>

#include "codistill/core/index.hpp"

#if defined(__AVX__)
#include <immintrin.h>
#endif

// The CPU's SIMD vectors, and the few operations on them that a compiler does not generate by itself.
// NOLINTBEGIN(portability-simd-intrinsics)
namespace codistill::detail {

#if defined(__AVX512F__)
constexpr Index kLanes = 16;
#elif defined(__AVX__)
constexpr Index kLanes = 8;
#else
constexpr Index kLanes = 4;
#endif

#if defined(__FMA__) || defined(__AVX512F__)
constexpr bool kHasFusedMultiplyAdd = true;
#else
constexpr bool kHasFusedMultiplyAdd = false;
#endif

using Lanes = float __attribute__((vector_size(kLanes * sizeof(float))));

inline Lanes load_lanes(const float* from) {
  Lanes lanes;
  std::memcpy(&lanes, from, sizeof(lanes));
  return lanes;
}

inline void store_lanes(float* to, Lanes lanes) { std::memcpy(to, &lanes, sizeof(lanes)); }

inline Lanes load_bytes_as_lanes(const std::uint8_t* from) {
  using Integers = std::int32_t __attribute__((vector_size(sizeof(Lanes))));
  Integers integers;
#if defined(__AVX512F__)
  integers = reinterpret_cast<Integers>(
      _mm512_maskz_cvtepu8_epi32(0xFFFF, _mm_loadu_si128(reinterpret_cast<const __m128i*>(from))));
#elif defined(__AVX2__)
  integers = reinterpret_cast<Integers>(_mm256_cvtepu8_epi32(_mm_loadu_si64(from)));
#else
  for (Index i = 0; i < kLanes; ++i) integers[i] = from[i];
#endif
  return __builtin_convertvector(integers, Lanes);
}

/// These two touch only `count` floats in memory.
inline Lanes load_first_lanes(const float* from, Index count) {
#if defined(__AVX512F__)
  return _mm512_maskz_loadu_ps((1U << count) - 1, from);
#else
  Lanes lanes{};
  std::memcpy(&lanes, from, count * sizeof(float));
  return lanes;
#endif
}

inline void store_first_lanes(float* to, Index count, Lanes lanes) {
#if defined(__AVX512F__)
  _mm512_mask_storeu_ps(to, (1U << count) - 1, lanes);
#else
  std::memcpy(to, &lanes, count * sizeof(float));
#endif
}

inline Lanes multiply_add(float factor, Lanes values, Lanes sum) {
#if defined(__AVX512F__)
  return _mm512_fmadd_ps(_mm512_set1_ps(factor), values, sum);
#elif defined(__FMA__)
  return _mm256_fmadd_ps(_mm256_set1_ps(factor), values, sum);
#else
  return factor * values + sum;
#endif
}

inline Lanes multiply_add(Lanes factors, Lanes values, Lanes sum) {
#if defined(__AVX512F__)
  return _mm512_fmadd_ps(factors, values, sum);
#elif defined(__FMA__)
  return _mm256_fmadd_ps(factors, values, sum);
#else
  return factors * values + sum;
#endif
}

/// Or the compiler may load it again for each use.
inline void keep_in_register([[maybe_unused]] Lanes& lanes) {
#if defined(__AVX__)
  asm("" : "+v"(lanes));
#endif
}

inline float sum_of_lanes(Lanes lanes) {
#if defined(__AVX512F__)
  const auto eight = __builtin_shufflevector(lanes, lanes, 0, 1, 2, 3, 4, 5, 6, 7) +
                     __builtin_shufflevector(lanes, lanes, 8, 9, 10, 11, 12, 13, 14, 15);
#elif defined(__AVX__)
  const Lanes eight = lanes;
#endif
#if defined(__AVX__)
  const auto four =
      __builtin_shufflevector(eight, eight, 0, 1, 2, 3) + __builtin_shufflevector(eight, eight, 4, 5, 6, 7);
#else
  const Lanes four = lanes;
#endif
  const auto two = four + __builtin_shufflevector(four, four, 2, 3, 2, 3);
  return two[0] + two[1];
}

/// Bit i says that values[i] is not 0. There are at most 64.
inline std::uint64_t nonzero_bits(const float* values, Index count) {
  std::uint64_t bits = 0;
  Index i = 0;
#if defined(__AVX__)
  for (; i + 8 <= count; i += 8) {
    const __m256 differs = _mm256_cmp_ps(_mm256_loadu_ps(values + i), _mm256_setzero_ps(), _CMP_NEQ_UQ);
    bits |= static_cast<std::uint64_t>(_mm256_movemask_ps(differs)) << i;
  }
#endif
  for (; i < count; ++i) bits |= static_cast<std::uint64_t>(values[i] != 0) << i;
  return bits;
}

/// to[c, r] = from[r, c] for 8 rows and 4 columns.
inline void transpose_8_by_4(const float* from, Index from_stride, float* to, Index to_stride) {
#if defined(__AVX__)
  const auto rows = [&](Index r) {
    return _mm256_insertf128_ps(_mm256_castps128_ps256(_mm_loadu_ps(from + r * from_stride)),
                                _mm_loadu_ps(from + (r + 4) * from_stride), 1);
  };
  const __m256 a = rows(0), b = rows(1), c = rows(2), d = rows(3);
  const __m256 ab_left = _mm256_unpacklo_ps(a, b), ab_right = _mm256_unpackhi_ps(a, b);
  const __m256 cd_left = _mm256_unpacklo_ps(c, d), cd_right = _mm256_unpackhi_ps(c, d);
  _mm256_storeu_ps(to, _mm256_shuffle_ps(ab_left, cd_left, 0x44));
  _mm256_storeu_ps(to + to_stride, _mm256_shuffle_ps(ab_left, cd_left, 0xEE));
  _mm256_storeu_ps(to + 2 * to_stride, _mm256_shuffle_ps(ab_right, cd_right, 0x44));
  _mm256_storeu_ps(to + 3 * to_stride, _mm256_shuffle_ps(ab_right, cd_right, 0xEE));
#else
  for (Index c = 0; c < 4; ++c) {
    for (Index r = 0; r < 8; ++r) to[c * to_stride + r] = from[r * from_stride + c];
  }
#endif
}

#if defined(__AVX512F__)
/// Transposes 16 × 16 floats, by interleaving the upper half of the rows with the lower four times.
__attribute__((always_inline)) inline void transpose_in_registers(Lanes (&rows)[16]) {
  Lanes mixed[16];
#pragma GCC unroll 4
  for (int round = 0; round < 4; ++round) {
#pragma GCC unroll 8
    for (Index r = 0; r < 8; ++r) {
      const Lanes a = rows[r], b = rows[r + 8];
      mixed[2 * r] = __builtin_shufflevector(a, b, 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
      mixed[2 * r + 1] =
          __builtin_shufflevector(a, b, 8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31);
    }
#pragma GCC unroll 16
    for (Index r = 0; r < 16; ++r) rows[r] = mixed[r];
  }
}

/// to[c, r] = from[r, c] for 16 rows and at most 16 columns. It writes whole cache lines.
inline void transpose_16_rows(const float* from, Index from_stride, Index columns, float* to,
                              Index to_stride) {
  Lanes rows[16];
#pragma GCC unroll 16
  for (Index r = 0; r < 16; ++r) rows[r] = load_first_lanes(from + r * from_stride, columns);
  transpose_in_registers(rows);
#pragma GCC unroll 16
  for (Index c = 0; c < 16; ++c) {
    if (c < columns) store_lanes(to + c * to_stride, rows[c]);
  }
}
#endif

/// to[c, r] = from[r, c].
inline void transpose(const float* from, Index from_stride, Index rows, Index columns, float* to,
                      Index to_stride) {
#if defined(__AVX512F__)
  for (; rows >= 16 && columns >= 8; rows -= 16, from += 16 * from_stride, to += 16) {
    for (Index c = 0; c < columns; c += 16)
      transpose_16_rows(from + c, from_stride, std::min<Index>(columns - c, 16), to + c * to_stride,
                        to_stride);
  }
#endif
  const Index even_rows = rows - rows % 8;
  const Index even_columns = columns - columns % 4;
  for (Index r = 0; r < even_rows; r += 8) {
    for (Index c = 0; c < even_columns; c += 4) {
      transpose_8_by_4(from + r * from_stride + c, from_stride, to + c * to_stride + r, to_stride);
    }
  }
  for (Index r = even_columns == columns ? even_rows : 0; r < rows; ++r) {
    for (Index c = r < even_rows ? even_columns : 0; c < columns; ++c) {
      to[c * to_stride + r] = from[r * from_stride + c];
    }
  }
}

}  // namespace codistill::detail
// NOLINTEND(portability-simd-intrinsics)
