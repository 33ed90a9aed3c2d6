#include "codistill/data/normalization.hpp"

#include "codistill/data/table.hpp"
#include "codistill/data/value_range.hpp"

#include <cmath>
#include <limits>
#include <utility>

namespace codistill {
namespace {

std::vector<std::vector<double>> moments_of_columns(const std::vector<std::vector<double>>& sets,
                                                    Range columns) {
  std::vector<std::vector<double>> chosen;
  for (const std::vector<double>& all : sets) {
    std::vector<double>& own = chosen.emplace_back(1, all[0]);
    for (const Index first : {1 + columns.first, 1 + std::ssize(all) / 2 + columns.first})
      own.insert(own.end(), all.begin() + first, all.begin() + first + columns.count);
  }
  return chosen;
}

}  // namespace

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

void Moments::add_present(const double* row) {
  const std::size_t width = values.size() / 2;
  counts.resize(width, values[0]++);
  for (std::size_t c = 0; c < width; ++c) {
    if (std::isnan(row[c])) continue;
    const double delta = row[c] - values[1 + c];
    values[1 + c] += delta / ++counts[c];
    values[1 + width + c] += delta * (row[c] - values[1 + c]);
    if (!majorities_.empty()) majorities_[c].add(row[c]);
  }
}

std::vector<double> Moments::shared() && {
  for (std::size_t c = 0; c < majorities_.size(); ++c) {
    double& squares = values[1 + majorities_.size() + c];
    const double count = counts.empty() ? values[0] : counts[c];
    // Nor may a column that few rows have give their values away.
    const bool is_rare = count > 0 && count < std::min(values[0], static_cast<double>(min_rows_));
    if (!is_rare && !majorities_[c].leaves_few_of(count, min_rows_)) continue;
    values[1 + c] = is_rare ? coarse(values[1 + c]) : majorities_[c].value;
    squares = count * std::pow(coarse(std::sqrt(squares / count)), 2);
  }
  return std::move(values);
}

std::vector<double> pooled_moments(const std::vector<std::vector<double>>& moments, Index channels,
                                   Index stride, const std::vector<std::vector<double>>& counts) {
  const Index width = std::ssize(moments.front()) / 2;
  std::vector<double> pooled(1 + 2 * channels), totals(channels);
  double *means = &pooled[1], *squares = &pooled[1 + channels];
  // visit(channel, count, mean, squares)
  const auto for_each_feature = [&](const auto& visit) {
    for (std::size_t set = 0; set < moments.size(); ++set) {
      const std::vector<double>& own = moments[set];
      for (Index i = 0; i < width; ++i)
        visit(i / stride % channels, counts.empty() || counts[set].empty() ? own[0] : counts[set][i],
              own[1 + i], own[1 + width + i]);
    }
  };
  for_each_feature([&](Index c, double count, double mean, double /*squares*/) {
    totals[c] += count;
    means[c] += count * mean;
  });
  for (Index c = 0; c < channels; ++c) means[c] /= std::max(totals[c], 1.0);
  for_each_feature([&](Index c, double count, double mean, double own_squares) {
    squares[c] += own_squares + count * std::pow(mean - means[c], 2);
  });
  pooled[0] = std::ranges::max(totals);
  for (Index c = 0; c < channels; ++c) squares[c] *= pooled[0] / std::max(totals[c], 1.0);
  return pooled;
}

Normalization Normalization::standard(const std::vector<std::vector<double>>& moments,
                                      const std::vector<RowPart>& parts,
                                      const std::vector<Index>& unchanged) {
  const Index width = std::ssize(moments.front()) / 2;
  std::vector<float> offsets(width);
  std::vector<float> scales(width);
  const std::vector<RowPart> whole_row{{{{width}}}};
  for (const RowPart& part : parts.empty() ? whole_row : parts) {
    const Range columns = part.columns();
    const bool is_by_channel = !part.layout.axes.empty();
    const Index channels = is_by_channel ? part.layout.channels() : columns.count;
    const Index stride = part.layout.channel_stride();
    const std::vector<double> pooled = pooled_moments(moments_of_columns(moments, columns), channels, stride);
    const double *means = &pooled[1], *squares = &pooled[1 + channels];
    for (Index i = 0; i < columns.count; ++i) {
      const Index c = i / stride % channels;
      const double std_dev = std::sqrt(squares[c] / pooled[0]);
      // The sum of a channel's equal means has more rounding errors than that of one feature's.
      const double least = (is_by_channel ? 1e-9 : 1e-12) * std::abs(means[c]);
      offsets[columns.first + i] = static_cast<float>(means[c]);
      scales[columns.first + i] =
          std_dev > least && std_dev >= std::numeric_limits<float>::min() ? static_cast<float>(std_dev) : 1;
    }
  }
  for (const Index feature : unchanged) offsets[feature] = 0, scales[feature] = 1;
  return {std::move(offsets), std::move(scales)};
}

}  // namespace codistill
