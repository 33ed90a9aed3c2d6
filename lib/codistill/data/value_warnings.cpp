#include "codistill/data/value_warnings.hpp"

#include <set>

#include "codistill/core/text.hpp"
#include "codistill/data/formats/usual_names.hpp"
#include "codistill/data/labels.hpp"
#include "codistill/data/value_range.hpp"

namespace codistill {
namespace {

using Warnings = std::vector<std::string>;

// Default initialisations and learning rates suit values of about 1.
constexpr double kLargeSize = 20;
constexpr double kSmallStd = 0.01;

struct ColumnScale {
  Index column;
  double mean, std_dev;

  double size() const { return std::hypot(mean, std_dev); }
  std::string text() const {
    return fmt::format("a mean of {:.3g} and a standard deviation of {:.3g}", mean, std_dev);
  }
};

/// The column whose scale is worst, if any is bad. Of unnamed ones, such as pixels, some may hardly vary.
std::optional<ColumnScale> badly_scaled(const std::vector<double>& moments, bool are_named) {
  const Index width = std::ssize(moments) / 2;
  std::vector<ColumnScale> columns;
  for (Index c = 0; c < width; ++c)
    columns.push_back({c, moments[1 + c], std::sqrt(moments[1 + width + c] / moments[0])});
  if (const ColumnScale largest = std::ranges::max(columns, {}, &ColumnScale::size);
      largest.size() > kLargeSize)
    return largest;
  std::erase_if(columns,
                [](const ColumnScale& column) { return column.std_dev <= 1e-9 * std::abs(column.mean); });
  if (columns.empty()) return std::nullopt;
  const auto [least, most] = std::ranges::minmax(columns, {}, &ColumnScale::std_dev);
  if (are_named && least.std_dev < kSmallStd / 10) return least;
  return most.std_dev < kSmallStd ? std::optional(most) : std::nullopt;
}

struct FeatureSample {
  explicit FeatureSample(Table& table) : moments(table.width), ranges(table.width) {
    constexpr Index kPieces = 8;
    const Index rows = std::clamp<Index>((1 << 16) / table.width, 1, 2048);
    const Index step = table.is_sequential ? rows : std::max(rows, divide_up(table.rows, kPieces));
    std::vector<double> values(rows * table.width);
    for (Index piece = 0; piece < kPieces && piece * step < table.rows; ++piece) {
      const Range some = Range{piece * step, rows}.overlap({0, table.rows});
      table.read_features(some, values.data());
      for (Index r = 0; r < some.count; ++r) moments.add(&values[r * table.width]);
      for (Index i = 0; i < some.count * table.width; ++i) {
        ranges[i % table.width].add(values[i]);
        is_rounded = is_rounded || static_cast<float>(values[i]) != values[i];
      }
    }
  }

  Moments moments;
  std::vector<ValueRange> ranges;
  bool is_rounded = false;
};

}  // namespace

Warnings warnings_about_features(Table& table, const DataOptions& options, const DataSpec& spec) {
  constexpr Index kMostFeatures = 1 << 20;
  if (table.width > kMostFeatures || spec.index_limit > 0) return {};
  Warnings warnings;
  const FeatureSample sample(table);
  const auto source_of = [&](Index column) {
    return fmt::format("{} of {}", table.describe_feature(column), table.features_source);
  };
  const auto narrow = std::ranges::find_if(sample.ranges, &ValueRange::is_too_narrow_for_float32);
  if (sample.is_rounded && narrow != sample.ranges.end())
    warnings.push_back(narrow->warning_of_rounding(source_of(narrow - sample.ranges.begin())));
  const auto weights = std::ranges::find_if(table.columns, is_named_as_weights);
  if (weights != table.columns.end() && options.features.empty() && !table.has_weights) {
    warnings.push_back(
        fmt::format("{} is read as a feature. If it holds the rows' weights, pass --sample-weights {}.",
                    source_of(weights - table.columns.begin()), excerpt(*weights)));
  }
  if (options.normalize != Normalize::automatic) return warnings;
  constexpr double kLargestCount = 16;
  const double largest = std::ranges::max(sample.ranges, {}, &ValueRange::most).most;
  if (table.holds_bytes && largest > 0 && largest <= kLargestCount) {
    warnings.push_back(
        fmt::format("{} is uint8, so it is divided by 255, but its values seem to reach only {}. For flags "
                    "or counts, pass --normalize none.",
                    table.features_source, largest));
  }
  if (const auto bad =
          table.holds_bytes ? std::nullopt : badly_scaled(sample.moments.values, !table.columns.empty())) {
    warnings.push_back(
        fmt::format("the features are not scaled, and {} has about {}. Pass --normalize standard, or none to "
                    "keep them as they are.",
                    source_of(bad->column), bad->text()));
  }
  return warnings;
}

Warnings warnings_about_regression(Table& table) {
  constexpr std::size_t kMostClasses = 10;
  std::set<double> values;
  Index one_hot = 0, first_other = -1;
  scan_labels(table, [&](Range rows, std::span<const double> labels) {
    for (std::size_t i = 0; i < labels.size() && values.size() <= kMostClasses; ++i) values.insert(labels[i]);
    for (Index r = 0; r < rows.count && values.size() <= 2; ++r) {
      const auto row = labels.subspan(r * table.label_width, table.label_width);
      const bool is_one_hot = std::ranges::count(row, 1.0) == 1;
      one_hot += is_one_hot ? 1 : 0;
      if (!is_one_hot && first_other < 0) first_other = rows.first + r;
    }
  });
  constexpr const char* kAdvice = "If that is meant, pass --task regress.";
  if (table.label_width > 1 && values == std::set<double>{0, 1}) {
    return {fmt::format(
        "the labels are all 0 or 1, but only {} of the {} are one-hot, and {} is not. So this is a "
        "regression, with no cross-entropy. {}",
        format_count(one_hot), counted(table.rows, "row"), table.source_of(first_other, true), kAdvice)};
  }
  if (values.size() < 2 || values.size() > kMostClasses || table.rows < 10 * std::ssize(values)) return {};
  return {
      fmt::format("{} holds only {} different values, but this is a regression, since classes are one column "
                  "of whole numbers or texts, or exactly one-hot. {}",
                  table.labels_source, values.size(), kAdvice)};
}

Warnings warnings_about_target_units(const std::vector<double>& moments, const Schema& schema) {
  const auto bad = badly_scaled(moments, schema.label_nd_shape.empty());
  if (!bad) return {};
  const std::string target =
      schema.label_width == 1
          ? "the target"
          : "the target in " + Schema{.columns = schema.label_columns}.describe_feature(bad->column);
  return {fmt::format(
      "{} has {}, which trains badly. Pass --normalize-targets standard; predictions keep their units.",
      target, bad->text())};
}

Warnings warnings_about_classes(const ClassList& classes, const std::vector<double>& counts) {
  const auto numbers = classes.numbers();
  if (!numbers || classes.size() < 8) return {};
  const bool counts_from_0 =
      (numbers->front() == 0 || numbers->front() == 1) && numbers->back() - numbers->front() < classes.size();
  // A quantity is rare at an end of its range.
  const bool thins_out = 10 * std::min(counts.front(), counts.back()) < std::ranges::max(counts);
  if (counts_from_0 && classes.size() <= 10) return {};
  if (!thins_out && (counts_from_0 || classes.size() <= 20)) return {};
  return {
      fmt::format("the labels are {} whole numbers from {} to {}, and each is taken as a class. To predict a "
                  "quantity, pass --task regress; otherwise --task classify.",
                  format_count(classes.size()), numbers->front(), numbers->back())};
}

}  // namespace codistill
