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

std::vector<double> pooled_moments(const std::vector<std::vector<double>>& moments, Index channels,
                                   Index stride) {
  const Index width = std::ssize(moments.front()) / 2;
  const auto channel_of = [&](Index feature) { return feature / stride % channels; };
  std::vector<double> pooled(1 + 2 * channels);
  double *means = &pooled[1], *squares = &pooled[1 + channels];
  for (const auto& part : moments) {
    for (Index i = 0; i < width; ++i) {
      pooled[0] += channel_of(i) == 0 ? part[0] : 0;
      means[channel_of(i)] += part[0] * part[1 + i];
    }
  }
  for (Index c = 0; c < channels; ++c) means[c] /= pooled[0];
  for (const auto& part : moments) {
    for (Index i = 0; i < width; ++i)
      squares[channel_of(i)] +=
          part[1 + width + i] + part[0] * std::pow(part[1 + i] - means[channel_of(i)], 2);
  }
  return pooled;
}

Normalization Normalization::standard(const std::vector<std::vector<double>>& moments,
                                      const SampleLayout* layout) {
  const Index width = std::ssize(moments.front()) / 2;
  const Index channels = layout != nullptr ? layout->channels() : width;
  const Index stride = layout != nullptr ? layout->channel_stride() : 1;
  const std::vector<double> pooled = pooled_moments(moments, channels, stride);
  const double *means = &pooled[1], *squares = &pooled[1 + channels];
  std::vector<float> offsets(width);
  std::vector<float> scales(width);
  for (Index i = 0; i < width; ++i) {
    const Index c = i / stride % channels;
    const double std_dev = std::sqrt(squares[c] / pooled[0]);
    // The sum of a channel's equal means has more rounding errors than that of one feature's.
    const double least = (layout != nullptr ? 1e-9 : 1e-12) * std::abs(means[c]);
    offsets[i] = static_cast<float>(means[c]);
    scales[i] =
        std_dev > least && std_dev >= std::numeric_limits<float>::min() ? static_cast<float>(std_dev) : 1;
  }
  return {std::move(offsets), std::move(scales)};
}

}  // namespace codistill
