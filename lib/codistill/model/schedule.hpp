#pragma once

#include <cmath>
#include <numbers>

#include "codistill/core/index.hpp"

namespace codistill {

enum class Decay { constant, linear, cosine };

struct Schedule {
  double peak;
  Decay decay;
  Index warmup_steps;
  Index total_steps;

  double rate(Index step) const {
    if (step < warmup_steps) return peak * static_cast<double>(step + 1) / static_cast<double>(warmup_steps);
    const double done =
        static_cast<double>(step - warmup_steps) / static_cast<double>(total_steps - warmup_steps);
    if (decay == Decay::linear) return peak * (1 - done);
    if (decay == Decay::cosine) return peak * (1 + std::cos(std::numbers::pi * done)) / 2;
    return peak;
  }
};

}  // namespace codistill
