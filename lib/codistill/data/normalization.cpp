#include "codistill/data/normalization.hpp"

#include <cmath>
#include <limits>
#include <utility>

namespace codistill {

Normalization::Normalization(std::vector<float> offsets, std::vector<float> scales)
    : changes_values(offsets != std::vector<float>(offsets.size(), 0) ||
                     scales != std::vector<float>(scales.size(), 1)) {
  offset = DeviceBuffer<float>::adopt("offset", std::move(offsets));
  scale = DeviceBuffer<float>::adopt("scale", std::move(scales));
}

Normalization Normalization::dividing(Index width, float divisor) {
  return {std::vector<float>(width, 0), std::vector<float>(width, divisor)};
}

Normalization Normalization::standard(const std::vector<std::vector<double>>& moments) {
  const std::size_t width = moments.front().size() / 2;
  std::vector<float> offsets(width);
  std::vector<float> scales(width);
  for (std::size_t c = 0; c < width; ++c) {
    double rows = 0;
    double mean = 0;
    for (const auto& part : moments) {
      rows += part[0];
      mean += part[0] * part[1 + c];
    }
    mean /= rows;
    double squares = 0;
    for (const auto& part : moments) {
      squares += part[1 + width + c] + part[0] * std::pow(part[1 + c] - mean, 2);
    }
    const double deviation = std::sqrt(squares / rows);
    const bool varies = deviation > 1e-12 * std::abs(mean) && deviation >= std::numeric_limits<float>::min();
    offsets[c] = static_cast<float>(mean);
    scales[c] = varies ? static_cast<float>(deviation) : 1;
  }
  return {std::move(offsets), std::move(scales)};
}

}  // namespace codistill
