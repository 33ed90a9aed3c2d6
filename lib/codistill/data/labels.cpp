#include "codistill/data/labels.hpp"

#include <cfloat>
#include <cmath>

#include "codistill/core/error.hpp"
#include "codistill/core/heartbeat.hpp"
#include "codistill/core/text.hpp"
#include "codistill/data/limits.hpp"

namespace codistill {
namespace {

using Labels = std::span<const double>;

bool is_fractional(double label) { return label != std::trunc(label); }

/// As the user wrote it, even if it went through float32.
std::string format_label(double label) {
  const auto narrow = static_cast<float>(label);
  return narrow == label ? fmt::format("{}", narrow) : fmt::format("{}", label);
}

template <class T>
void require_finite_values(std::span<const T> values, Range rows, Table& table, bool are_labels) {
  const bool allows_nan = !are_labels && table.imputes;
  const auto is_odd = [allows_nan](T value) {
    return allows_nan ? std::abs(value) > FLT_MAX : !(std::abs(value) <= FLT_MAX);
  };
  int any = 0;  // Without a way out of the loop, it is vectorised.
  for (const T value : values) any |= is_odd(value) ? 1 : 0;
  if (any == 0) return;
  const Index width = std::ssize(values) / rows.count;
  const Index at = std::ranges::find_if(values, is_odd) - values.begin();
  const Schema names{.columns = are_labels ? table.label_columns : table.columns};
  throw bad_input("{}{} holds {}. Remove the row or fill in the value{}.",
                  table.source_of(rows.first + at / width, are_labels),
                  width > 1 || !names.columns.empty() ? ", " + names.describe_feature(at % width) : "",
                  std::isnan(values[at]) ? "NaN, or a value that marks it as missing"
                                         : "a value that is infinite, or too large for float32",
                  std::isnan(values[at]) && !are_labels ? ", or train with --missing impute" : "");
}

std::optional<Index> hot_column(Labels row) {
  const auto one = std::ranges::find(row, 1.0);
  if (one == row.end() || std::ranges::count(row, 0.0) != std::ssize(row) - 1) return {};
  return one - row.begin();
}

/// visit(row, label) for some rows of class labels.
template <class Visit>
void for_each_class_label(Table& table, Range rows, Labels labels, bool by_position, Visit visit) {
  constexpr double kLargestExact = 0x1p53;
  const Index positions = by_position ? table.label_width : 1;
  for (Index i = 0; i < rows.count * positions; ++i) {
    const Index r = by_position ? i / positions : i;
    double label = labels[i] + 0;  // Makes -0 plain 0.
    if (table.label_width > positions) {
      const auto column = hot_column(labels.subspan(r * table.label_width, table.label_width));
      if (!column) {
        throw bad_input("{} has {} columns, but is not one-hot. To predict quantities, pass --task regress.",
                        table.source_of(rows.first + r, true), table.label_width);
      }
      label = static_cast<double>(*column);
    } else if (is_fractional(label) || std::abs(label) >= kLargestExact) {
      throw bad_input(
          "{} holds {}, but class labels must be whole numbers{}. To predict a quantity, pass --task "
          "regress.",
          table.source_of(rows.first + r, true), format_label(label),
          is_fractional(label) ? "" : " below 2^53, or text");
    }
    visit(rows.first + r, label);
  }
}

/// Classes are numbered from about 0 on, or are codes that each come often. A quantity is spread thinly.
bool look_like_a_quantity(const std::map<double, Index>& counts, Index rows) {
  const Index classes = std::ssize(counts);
  const double lowest = counts.begin()->first;
  const double highest = counts.rbegin()->first;
  if (classes > 10 && lowest >= 1800 && highest <= 2100) return true;
  const bool counts_from_0 = (lowest == 0 || lowest == 1) && highest - lowest < static_cast<double>(classes);
  if (classes < 8 || (counts_from_0 && classes <= 10)) return false;
  // A quantity is rare at an end of its range.
  const Index commonest =
      std::ranges::max_element(counts, {}, [](const auto& count) { return count.second; })->second;
  if (10 * std::min(counts.begin()->second, counts.rbegin()->second) < commonest) return true;
  return classes > 20 && (!counts_from_0 || 5 * classes > rows);
}

std::string label_name(double label, Index row, Table& table) {
  const auto found = table.label_names.find(label);
  if (found != table.label_names.end()) return found->second;
  if (!table.has_text_labels) return fmt::format("{:.0f}", label);
  throw bad_input("{} holds {}, but the file names only {} classes.", table.source_of(row, true), label,
                  table.label_names.size());
}

}  // namespace

void require_finite(std::span<const float> features, Range rows, Table& table) {
  require_finite_values(features, rows, table, false);
}

void require_finite(Labels labels, Range rows, Table& table) {
  require_finite_values(labels, rows, table, true);
}

void require_quantities(const Table& table) {
  if (!table.has_text_labels) return;
  throw bad_input("{} holds text such as {}, but a regression needs numbers.", table.labels_source,
                  excerpt(table.label_names.begin()->second));
}

void scan_labels(Table& table, const std::function<void(Range, Labels)>& visit) {
  const Index most = std::max<Index>(1, (1 << 16) / table.label_width);
  std::vector<double> labels;
  for (const Range rows : Range{0, table.rows}.blocks(most)) {
    labels.resize(rows.count * table.label_width);
    table.read_labels(rows, labels.data());
    require_finite(labels, rows, table);
    visit(rows, labels);
    heartbeat();
  }
}

std::vector<double> checked_weights(Table& table, Range rows) {
  std::vector<double> weights(rows.count);
  table.read_weights(rows, weights.data());
  const auto odd =
      std::ranges::find_if(weights, [](double weight) { return !(weight >= 0 && weight <= FLT_MAX); });
  if (odd == weights.end()) return weights;
  throw bad_input("{} has the sample weight {}, but weights must be finite and not negative.",
                  table.source_of(rows.first + (odd - weights.begin()), false), *odd);
}

void refuse_likely_classes(Table& table, std::string_view language_model) {
  if (table.label_width == 1) return;
  const Range rows{0, std::min(table.rows, divide_up(4096, table.label_width))};
  std::vector<double> labels(rows.count * table.label_width),
      features(table.width == table.label_width ? labels.size() : 0);
  table.read_labels(rows, labels.data());
  if (!features.empty()) table.read_features(rows, features.data());
  if (std::ranges::all_of(labels, [](double label) { return label == 0 || label == 1; })) {
    scan_labels(table, [&](Range some, Labels values) {
      for (Index r = 0; r < some.count; ++r) {
        if (hot_column(values.subspan(r * table.label_width, table.label_width))) continue;
        throw bad_input(
            "the labels are 0 or 1, but {} is not one-hot. Correct it, or to predict them as quantities, "
            "pass --task regress.",
            table.source_of(some.first + r, true));
      }
    });
  }
  if (features.empty() || std::ranges::any_of(labels, is_fractional) ||
      std::ranges::any_of(features, is_fractional))
    return;
  throw bad_input(
      "{} and {} hold whole numbers of one shape. If they are tokens, save the text as one flat array, and "
      "pass --model {}. Otherwise pass --task regress.",
      table.features_source, table.labels_source, language_model);
}

TaskKind infer_task(Table& table) {
  if (table.has_text_labels) return TaskKind::classify;
  const Index width = table.label_width;
  Index odd = 0;
  Index first_row = 0;
  double first = 0;
  scan_labels(table, [&](Range rows, Labels labels) {
    for (Index r = 0; r < rows.count; ++r) {
      const bool is_odd =
          width > 1 ? !hot_column(labels.subspan(r * width, width)) : is_fractional(labels[r]);
      if (!is_odd || odd++ > 0) continue;
      first_row = rows.first + r;
      first = labels[r];
    }
  });
  if (odd == 0) return TaskKind::classify;
  if (width > 1 || odd * 10 > table.rows) return TaskKind::regress;
  throw bad_input(
      "{} holds {}, but {} of the {} labels are whole numbers. To predict a quantity, pass --task regress; "
      "to classify, correct the labels that are not.",
      table.source_of(first_row, true), format_label(first), table.rows - odd, table.rows);
}

ClassList find_classes(Table& table, bool asked_for, bool by_position) {
  std::map<double, Index> counts;
  scan_labels(table, [&](Range rows, Labels labels) {
    for_each_class_label(table, rows, labels, by_position, [&](Index row, double label) {
      if (counts[label]++ == 0) label_name(label, row, table);
    });
    if (std::ssize(counts) <= limits::kClasses) return;
    throw bad_input(
        "{} holds more than {} different labels, which is the limit for classes. To predict a "
        "quantity, pass --task regress.",
        table.labels_source, format_count(limits::kClasses));
  });
  if (!asked_for && table.label_width == 1 && table.label_names.empty() &&
      look_like_a_quantity(counts, table.rows)) {
    throw bad_input(
        "{} holds {} different whole numbers from {:.0f} to {:.0f} in {}, which look like a quantity. To "
        "predict it, pass --task regress; to make a class of each, pass --task classify.",
        table.labels_source, format_count(std::ssize(counts)), counts.begin()->first, counts.rbegin()->first,
        counted(table.rows, "row"));
  }
  if (!asked_for && !table.label_names.empty() && counts.size() > 20 && 5 * std::ssize(counts) > table.rows) {
    throw bad_input(
        "{} holds {} different labels in {}, as ids do. Choose another column with --labels, or pass --task "
        "classify.",
        table.labels_source, format_count(std::ssize(counts)), counted(table.rows, "row"));
  }
  ClassList classes;
  for (const auto& [label, count] : counts) {
    classes.names.push_back(label_name(label, 0, table));
    if (!table.has_text_labels) classes.values.push_back(static_cast<Index>(label));
  }
  return classes;
}

LabelCoder::LabelCoder(Table& table, const ClassList& classes, bool by_position)
    : table_(table), classes_are_numbers_(classes.numbers().has_value()), by_position_(by_position) {
  for (std::int32_t code = 0; code < classes.size(); ++code) {
    by_name_[classes.names[code]] = code;
    if (code < std::ssize(classes.values)) by_value_[static_cast<double>(classes.values[code])] = code;
  }
}

void LabelCoder::encode(Range rows, Labels labels, std::int32_t* codes) {
  for_each_class_label(table_, rows, labels, by_position_, [&](Index row, double label) {
    auto found = known_.find(label);
    if (found == known_.end()) found = known_.emplace(label, look_up(label, row)).first;
    *codes++ = found->second;
  });
}

// Where one set has an enumeration and the other plain numbers, they are matched by value.
std::int32_t LabelCoder::look_up(double label, Index row) const {
  const std::string name = label_name(label, row, table_);
  const bool is_named = table_.label_names.contains(label);
  const bool goes_by_value = !table_.has_text_labels && (!is_named || classes_are_numbers_);
  if (goes_by_value && by_value_.contains(label)) return by_value_.at(label);
  if (by_name_.contains(name)) return by_name_.at(name);
  throw bad_input("{} holds the label {}, which is none of the run's classes. Remove the row{}.",
                  table_.source_of(row, true), is_named ? excerpt(name) : name,
                  is_named ? " or correct it" : ", or, to predict a quantity, pass --task regress");
}

}  // namespace codistill
