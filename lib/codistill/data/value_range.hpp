#pragma once

#include <algorithm>
#include <cmath>

#include "codistill/core/warning.hpp"

namespace codistill {

/// Of one column, before it is rounded to float32. It passes over NaN.
struct ValueRange {
  void add(double value) {
    least = value < least ? value : least;
    most = value > most ? value : most;
  }

  bool is_too_narrow_for_float32() const {
    // It then has fewer than about a hundred values between them. Much less is the noise of a constant in
    // float64.
    const double share = (most - least) / std::max(std::abs(least), std::abs(most));
    return share < 1e-5 && share > 1e-14;
  }

  double least = INFINITY, most = -INFINITY;
};

inline Warning objection_to_rounding(const std::string& source) {
  return {source +
              " varies by less than 0.001% of its size, and float32 keeps few of those differences. Subtract "
              "a constant from it in the file, or drop it with --ignore.",
          Objection::rounding};
}

}  // namespace codistill
