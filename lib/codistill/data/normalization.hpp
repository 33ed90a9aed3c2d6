#pragma once

#include <span>
#include <vector>

#include "codistill/core/device_memory.hpp"
#include "codistill/data/table.hpp"

namespace codistill {

enum class Normalize { automatic, none, standard };

/// A model sees (feature - offset) / scale.
struct Normalization {
  Normalization() = default;
  Normalization(std::vector<float> offsets, std::vector<float> scales);
  static Normalization dividing(Index width, float divisor);

  /// From the moments of one or more sets of rows. A feature that never varies gets a scale of 1.
  static Normalization standard(const std::vector<std::vector<double>>& moments);

  DeviceBuffer<float> offset;
  DeviceBuffer<float> scale;
  bool changes_values = false;
};

/// Flat, so that teams can share it: the row count, each feature's mean, each feature's sum of squared
/// deviations.
std::vector<double> feature_moments(const Table& table, std::span<const Index> rows, Pulse& pulse);

}  // namespace codistill
