#pragma once

#include <random>
#include <vector>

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

}  // namespace codistill::testing
