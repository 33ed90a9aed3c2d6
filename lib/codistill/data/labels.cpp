#include "codistill/data/labels.hpp"

#include <algorithm>
#include <cmath>
#include <optional>
#include <set>
#include <span>

#include "codistill/core/error.hpp"

namespace codistill {
namespace {

bool is_fractional(double label) { return label != std::trunc(label); }

/// As the user wrote it, even if it went through float32.
std::string format_label(double label) {
  const auto narrow = static_cast<float>(label);
  return narrow == label ? fmt::format("{}", narrow) : fmt::format("{}", label);
}

std::optional<Index> hot_column(const Table& table, Index row) {
  const auto values = std::span(table.labels).subspan(row * table.label_width, table.label_width);
  const auto one = std::find(values.begin(), values.end(), 1.0);
  if (one == values.end() || std::count(values.begin(), values.end(), 0.0) != table.label_width - 1) {
    return {};
  }
  return one - values.begin();
}

double class_label(const Table& table, Index row) {
  if (table.label_width > 1) {
    if (const auto column = hot_column(table, row)) return static_cast<double>(*column);
    throw bad_input(
        "{} has {} columns, but row {} is not one-hot. To predict quantities, pass --task regress.",
        table.labels_place, table.label_width, row);
  }
  const double label = table.labels[row];
  constexpr double kLargestExact = 0x1p53;
  if (is_fractional(label) || std::abs(label) >= kLargestExact) {
    throw bad_input(
        "{} row {} holds {}, but class labels must be whole numbers{}. To predict a quantity, pass --task "
        "regress.",
        table.labels_place, row, format_label(label), is_fractional(label) ? "" : " below 2^53");
  }
  return label + 0;  // Makes -0 plain 0.
}

}  // namespace

Task infer_task(const Table& table) {
  if (table.label_width > 1) {
    for (Index row = 0; row < table.rows; ++row) {
      if (!hot_column(table, row)) return Task::regress;
    }
    return Task::classify;
  }
  const Index odd = std::count_if(table.labels.begin(), table.labels.end(), is_fractional);
  if (odd == 0) return Task::classify;
  if (odd * 10 > table.rows) return Task::regress;
  const auto first = std::find_if(table.labels.begin(), table.labels.end(), is_fractional);
  throw bad_input(
      "{} row {} holds {}, but {} of the {} labels are whole numbers. To predict a quantity, pass --task "
      "regress; to classify, correct the labels that are not.",
      table.labels_place, first - table.labels.begin(), format_label(*first), table.rows - odd, table.rows);
}

std::vector<double> distinct_labels(const Table& table) {
  std::set<double> labels;
  for (Index row = 0; row < table.rows; ++row) labels.insert(class_label(table, row));
  return {labels.begin(), labels.end()};
}

std::vector<std::int32_t> encode_labels(const Table& table, const std::vector<double>& classes) {
  std::vector<std::int32_t> codes(table.rows);
  for (Index row = 0; row < table.rows; ++row) {
    const double label = class_label(table, row);
    const auto found = std::lower_bound(classes.begin(), classes.end(), label);
    if (found == classes.end() || *found != label) {
      throw bad_input(
          "{} row {} holds the label {}, which no training row has. Remove the row, or, to predict a "
          "quantity, pass --task regress.",
          table.labels_place, row, label);
    }
    codes[row] = static_cast<std::int32_t>(found - classes.begin());
  }
  return codes;
}

}  // namespace codistill
