#include "codistill/data/normalization.hpp"

#include "codistill/data/table.hpp"
#include "codistill/data/value_range.hpp"

#include <cmath>
#include <limits>
#include <utility>

namespace codistill {

FeatureRange FeatureRange::of(Table& table, std::optional<Index>* narrow_column) {
  constexpr Index kPieces = 8, kMostColumns = 1 << 20;
  const Index rows = std::clamp<Index>((1 << 16) / table.width, 1, 2048);
  const Index step = table.is_sequential ? rows : std::max(rows, divide_up(table.rows, kPieces));
  std::vector<double> values(rows * table.width);
  std::vector<ValueRange> columns(table.width > kMostColumns ? 1 : table.width);
  bool is_rounded = false;
  for (Index piece = 0; piece < kPieces && piece * step < table.rows; ++piece) {
    const Range some = Range{piece * step, rows}.overlap({0, table.rows});
    table.read_features(some, values.data());
    for (Index i = 0; i < some.count * table.width; ++i) {
      columns[i % std::ssize(columns)].add(values[i]);
      is_rounded = is_rounded || std::abs(static_cast<float>(values[i]) - values[i]) > 0;
    }
  }
  const auto narrow = std::ranges::find_if(columns, &ValueRange::is_too_narrow_for_float32);
  if (narrow_column != nullptr && is_rounded && narrow != columns.end())
    *narrow_column = narrow - columns.begin();
  return {std::ranges::min(columns, {}, &ValueRange::least)
              .least<0, std::ranges::max(columns, {}, &ValueRange::most).most> 16};
}

std::pair<std::vector<float>, std::vector<float>> RecordedNormalization::for_samples(
    Index width, const SampleLayout& layout, FeatureRange range) const {
  std::pair found{std::vector<float>(width, 0), std::vector<float>(width, 1)};
  const bool is_by_channel = !layout.axes.empty() && std::ssize(scale) == layout.channels();
  // Pixels below 0 have been normalised already.
  if ((!is_by_channel && std::ssize(scale) != width) || (is_of_pixels && range.has_negative_values))
    return found;
  const float unit = is_of_pixels && range.has_large_values ? 255 : 1;
  for (Index i = 0, stride = is_by_channel ? layout.channel_stride() : 1; i < width; ++i) {
    found.first[i] = unit * offset[i / stride % std::ssize(scale)];
    found.second[i] = unit * scale[i / stride % std::ssize(scale)];
  }
  return found;
}

Normalization::Normalization(std::vector<float> offsets, std::vector<float> scales)
    : changes_values(offsets != std::vector<float>(offsets.size(), 0) ||
                     scales != std::vector<float>(scales.size(), 1)) {
  offset = DeviceBuffer<float>::adopt("offset", std::move(offsets));
  scale = DeviceBuffer<float>::adopt("scale", std::move(scales));
}

Normalization Normalization::dividing(Index width, float divisor) {
  return {std::vector<float>(width, 0), std::vector<float>(width, divisor)};
}

std::vector<double> Moments::shared() && {
  for (std::size_t c = 0; c < majorities_.size(); ++c) {
    double& squares = values[1 + majorities_.size() + c];
    if (!majorities_[c].leaves_few_of(values[0], min_rows_)) continue;
    values[1 + c] = majorities_[c].value;
    squares = values[0] * std::pow(coarse(std::sqrt(squares / values[0])), 2);
  }
  return std::move(values);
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
                                      const SampleLayout* layout, const std::vector<Index>& unchanged) {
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
  for (const Index feature : unchanged) offsets[feature] = 0, scales[feature] = 1;
  return {std::move(offsets), std::move(scales)};
}

}  // namespace codistill
