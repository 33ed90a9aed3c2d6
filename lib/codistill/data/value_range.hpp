#pragma once

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <string>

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

  std::string warning_of_rounding(const std::string& source) const {
    return fmt::format(
        "{} varies only from {} to {}, and float32 keeps few of those differences. Subtract a constant from "
        "it in the file.",
        source, least, most);
  }

  double least = INFINITY, most = -INFINITY;
};

}  // namespace codistill
