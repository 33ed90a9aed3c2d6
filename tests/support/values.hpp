#pragma once

#include <gmock/gmock.h>

#include <random>
#include <vector>

#include "codistill/core/host_access.hpp"
#include "codistill/core/on_device.hpp"

namespace codistill::testing {

/// Seeded draws for property tests.
class Draws {
 public:
  explicit Draws(unsigned seed) : engine_(seed) {}

  Index between(Index least, Index most) {
    return std::uniform_int_distribution<Index>(least, most)(engine_);
  }

  std::vector<float> floats(Index count, float bound = 1) {
    std::vector<float> values(count);
    for (float& value : values) value = std::uniform_real_distribution<float>(-bound, bound)(engine_);
    return values;
  }

 private:
  std::mt19937 engine_;
};

using codistill::on_device;

/// They are rounded if the dtype is bfloat16.
inline TypedBuffer on_device(const std::vector<float>& values, DType dtype) {
  TypedBuffer buffer("values", std::ssize(values), dtype);
  write_from_host(values, buffer);
  return buffer;
}

inline std::vector<float> as_floats(ConstTypedSpan values) {
  std::vector<float> scratch;
  const std::span<const float> floats = read_on_host(values, Memory::device, scratch);
  return {floats.begin(), floats.end()};
}

inline std::vector<float> rounded(std::vector<float> values, DType dtype) {
  for (float& value : values) value = dtype == DType::bfloat16 ? static_cast<float>(BFloat16(value)) : value;
  return values;
}

/// For Pointwise: within `tolerance`, and beyond that within one rounding to the dtype.
MATCHER_P2(IsNear, tolerance, dtype, "") {
  const auto [found, expected] = arg;
  return std::abs(found - expected) <=
         tolerance + (dtype == DType::bfloat16 ? 0x1p-8 * std::abs(expected) : 0);
}

}  // namespace codistill::testing
