#pragma once

#include <cmath>
#include <optional>
#include <vector>

#include "codistill/compute/sample_layout.hpp"
#include "codistill/core/device_memory.hpp"

namespace codistill {

class Table;

/// `numbers` is `standard`, but for the features that encode a category or a gap: a rare one would become an
/// outlier.
enum class Normalize { automatic, none, standard, loaded, numbers };
inline bool standardizes(Normalize kind) { return kind == Normalize::standard || kind == Normalize::numbers; }
/// As --normalize takes them, in the same order.
inline std::vector<std::string> normalize_names() {
  return {"auto", "none", "standard", "loaded", "numbers"};
}

/// As much of the features' values as choosing a normalisation needs. It tells no single value.
struct FeatureRange {
  /// From a sample of the rows. `narrow_column` gets one whose differences float32 would lose.
  static FeatureRange of(Table& table, std::optional<Index>* narrow_column = nullptr);

  bool has_negative_values = false;
  bool has_large_values = false;  ///< Above 16: too large for flags, small counts or pixels from 0 to 1.
};

/// How the inputs of loaded weights were normalised.
struct RecordedNormalization {
  /// A value for each feature. They are 0 and 1 if the record does not fit the samples.
  std::pair<std::vector<float>, std::vector<float>> for_samples(Index width, const SampleLayout& layout,
                                                                FeatureRange range) const;

  std::vector<float> offset, scale;  ///< For each feature, or for each channel.
  bool is_of_pixels = false;  ///< It is for pixels from 0 to 1, as in the configs of timm and transformers.
};

/// A model sees (feature - offset) / scale.
struct Normalization {
  Normalization() = default;
  Normalization(std::vector<float> offsets, std::vector<float> scales);
  static Normalization dividing(Index width, float divisor);

  /// From the moments of one or more sets of rows. In a part with a layout, all features of a channel share a
  /// mean and a std. What never varies gets a scale of 1.
  static Normalization standard(const std::vector<std::vector<double>>& moments,
                                const std::vector<RowPart>& parts = {},
                                const std::vector<Index>& unchanged = {});

  DeviceBuffer<float> offset;
  DeviceBuffer<float> scale;
  bool changes_values = false;
};

/// Finds a column that is constant but for a few rows, whose values its mean would give away. This is Boyer
/// and Moore's majority vote: at least `lead` rows have the `value`.
struct Majority {
  void add(double next) {
    if (lead == 0) value = next;
    lead += next == value ? 1 : -1;
  }
  bool leaves_few_of(double rows, Index min_rows) const {
    return lead >= min_rows && static_cast<double>(lead + 2 * min_rows) > rows;
  }

  double value = 0;
  Index lead = 0;
};

/// The nearest power of two, with the value's sign.
inline double coarse(double value) {
  return std::copysign(std::exp2(std::round(std::log2(std::abs(value)))), value);
}

/// [1 + 2 * features], flat for sending: the row count, the means, and the sums of squared deviations.
struct Moments {
  explicit Moments(Index width, Index min_rows = 0)
      : values(1 + 2 * width), min_rows_(min_rows), majorities_(min_rows > 1 ? width : 0) {}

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
    for (std::size_t c = 0; c < majorities_.size(); ++c) majorities_[c].add(row[c]);
  }
  /// The same for a row that may have NaNs. Those are left out, and `counts` then has each column's.
  void add_present(const double* row);
  /// Of a feature in which under `min_rows` rows differ from the rest, they tell only the size.
  std::vector<double> shared() &&;

  std::vector<double> values;
  std::vector<double> counts;

 private:
  Index min_rows_;
  std::vector<Majority> majorities_;
};

/// The Moments of each channel, from those of each feature in several sets. So many neighbouring features as
/// `stride` share a channel. With a set's `counts`, each channel's squares are scaled to the common count.
std::vector<double> pooled_moments(const std::vector<std::vector<double>>& moments, Index channels,
                                   Index stride, const std::vector<std::vector<double>>& counts = {});

}  // namespace codistill
