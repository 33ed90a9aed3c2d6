#pragma once

#include <cmath>
#include <cstdint>

#include "codistill/core/dtype.hpp"
#include "codistill/core/kokkos.hpp"

// Elementary functions without branches or calls, so that loops over them vectorise; the C library's do not.
// Each is within a few units in the last place, and passes a NaN on.
namespace codistill::detail {

KOKKOS_FORCEINLINE_FUNCTION float from_bits(std::uint32_t bits) { return __builtin_bit_cast(float, bits); }
KOKKOS_FORCEINLINE_FUNCTION std::uint32_t to_bits(float value) {
  return __builtin_bit_cast(std::uint32_t, value);
}

/// For a value that T holds exactly, which saves the rounding.
template <class T>
KOKKOS_FORCEINLINE_FUNCTION T exactly(float value) {
  if constexpr (std::is_same_v<T, BFloat16>) {
    BFloat16 upper;
    upper.bits = static_cast<std::uint16_t>(to_bits(value) >> 16);
    return upper;
  } else {
    return value;
  }
}

/// e^x = scale · (1 + fraction), with scale a power of two. For x in [-87, 88].
struct SplitExponential {
  float scale;
  float fraction;
};

KOKKOS_FORCEINLINE_FUNCTION SplitExponential split_exponential(float x) {
  constexpr float kRoundToInteger = 0x1.8p23F;
  const float shifted = x * 1.44269504F + kRoundToInteger;
  const float n = shifted - kRoundToInteger;
  const float r =
      (x - n * 0.693359375F) + n * 2.12194440e-4F;  // ln 2 in two parts keeps the first product exact.
  // A Chebyshev fit of (e^r - 1 - r) / r² on |r| ≤ ln 2 / 2.
  const float tail =
      0.5F + r * (0.16666577F + r * (0.0416665546F + r * (0.00836317763F + r * 0.00139261818F)));
  return {from_bits((to_bits(shifted) + 127) << 23), r + r * r * tail};
}

/// For x ≤ 88. On a CPU, what would be denormal is 0.
KOKKOS_FORCEINLINE_FUNCTION float exponential(float x) {
#if defined(__CUDA_ARCH__)
  return expf(x);  // A GPU has an instruction for it.
#else
  const SplitExponential e = split_exponential(x < -87.0F ? -87.0F : x);
  return x < -87.0F ? 0.0F : e.scale + e.scale * e.fraction;
#endif
}

KOKKOS_FORCEINLINE_FUNCTION float sigmoid(float x) { return 1 / (1 + exponential(x < -87 ? 87 : -x)); }

/// For x in [1, 2¹²⁶].
KOKKOS_FORCEINLINE_FUNCTION float reciprocal(float x) {
#if defined(__CUDA_ARCH__)
  return __fdividef(1, x);  // A division that rounds correctly takes ten times the instructions.
#else
  return 1 / x;
#endif
}

/// For positive, finite x.
KOKKOS_FORCEINLINE_FUNCTION float logarithm(float x) {
  const auto exponent = static_cast<std::int32_t>(to_bits(x) - to_bits(0.70710678F)) >> 23;
  const float mantissa = from_bits(to_bits(x) - (static_cast<std::uint32_t>(exponent) << 23));
  const float s = (mantissa - 1) / (mantissa + 1);
  const float q = s * s;
  const float series = 2 * s + 2 * s * q * (1.0F / 3 + q * (1.0F / 5 + q * (1.0F / 7 + q * (1.0F / 9))));
  // NOLINTNEXTLINE(misc-redundant-expression): x - x passes a NaN on.
  return static_cast<float>(exponent) * 0.693147181F + series + (x - x);
}

KOKKOS_FORCEINLINE_FUNCTION float hyperbolic_tangent(float x) {
  const float magnitude = std::fabs(x);
  const SplitExponential e = split_exponential(magnitude > 10 ? -20.0F : -2 * magnitude);
  const float minus_one = (e.scale - 1) + e.scale * e.fraction;
  return std::copysign(minus_one / (minus_one + 2), x);
}

/// The standard normal distribution function, (1 + erf(x/√2)) / 2.
KOKKOS_FORCEINLINE_FUNCTION float normal_distribution(float x) {
  const float z = std::fabs(x) * 0.707106781F;
  const float t = 2 / (2 + z);
  // A Chebyshev fit of log(erfc(z) / t) + z² for z ≤ 10.
  const float high =
      -0.0398663153F + t * (-0.746469898F + t * (1.19532768F + t * (-0.697536592F + t * 0.148046054F)));
  const float fit =
      -1.26545493F +
      t * (0.99878246F + t * (0.385283634F + t * (0.0413959645F + t * (-0.0195080046F + t * high))));
  const float tail = 0.5F * t * exponential(fit - z * z);
  return x < 0 ? tail : 1 - tail;
}

}  // namespace codistill::detail
