#pragma once

#include <vector>

#include "codistill/compute/sample_layout.hpp"
#include "codistill/core/device_memory.hpp"

namespace codistill {

enum class Normalize { automatic, none, standard };
/// As --normalize takes them, in the same order.
inline std::vector<std::string> normalize_names() { return {"auto", "none", "standard"}; }

/// A model sees (feature - offset) / scale.
struct Normalization {
  Normalization() = default;
  Normalization(std::vector<float> offsets, std::vector<float> scales);
  static Normalization dividing(Index width, float divisor);

  /// From the moments of one or more sets of rows. With a layout, all features of a channel share a mean and
  /// a std. What never varies gets a scale of 1.
  static Normalization standard(const std::vector<std::vector<double>>& moments,
                                const SampleLayout* layout = nullptr);

  DeviceBuffer<float> offset;
  DeviceBuffer<float> scale;
  bool changes_values = false;
};

/// [1 + 2 * features], flat for sending: the row count, the means, and the sums of squared deviations.
struct Moments {
  explicit Moments(Index width) : values(1 + 2 * width) {}

  /// Welford's update, which stays exact for a feature that never varies.
  template <class T>
  void add(const T* row) {
    const std::size_t width = values.size() / 2;
    double* mean = &values[1];
    double* squares = &values[1 + width];
    const double weight = 1 / ++values[0];
    for (std::size_t c = 0; c < width; ++c) {
      const double value = row[c];
      const double delta = value - mean[c];
      mean[c] += delta * weight;
      squares[c] += delta * (value - mean[c]);
    }
  }

  std::vector<double> values;
};

/// The Moments of each channel, from those of each feature in several sets. So many neighbouring features as
/// `stride` share a channel.
std::vector<double> pooled_moments(const std::vector<std::vector<double>>& moments, Index channels,
                                   Index stride);

}  // namespace codistill
