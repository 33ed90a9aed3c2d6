#pragma once

#include <algorithm>
#include <cmath>
#include <numbers>

#include "codistill/core/index.hpp"

namespace codistill {

enum class Decay { constant, linear, cosine, wsd };

/// The steps of wsd that do not depend on the run's length: all but the last fifth.
inline Index steps_before_decay(Index total_steps) { return total_steps - total_steps / 5; }

struct LrSchedule {
  double peak_lr;
  Decay decay;
  Index warmup_steps;
  Index total_steps;

  LrSchedule with_peak(double rate) const { return {rate, decay, warmup_steps, total_steps}; }
  double lr(Index step) const {
    if (step < warmup_steps)
      return peak_lr * static_cast<double>(step + 1) / static_cast<double>(warmup_steps);
    const Index start = std::max(warmup_steps, decay == Decay::wsd ? steps_before_decay(total_steps) : 0);
    if (decay == Decay::constant || step < start) return peak_lr;
    const double progress = static_cast<double>(step - start) / static_cast<double>(total_steps - start);
    return peak_lr *
           (decay == Decay::cosine ? (1 + std::cos(std::numbers::pi * progress)) / 2 : 1 - progress);
  }
};

}  // namespace codistill
