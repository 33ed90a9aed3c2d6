#include "codistill/data/labels.hpp"

#include <cfloat>
#include <cmath>
#include <set>

#include "codistill/core/error.hpp"
#include "codistill/core/heartbeat.hpp"
#include "codistill/core/text.hpp"
#include "codistill/data/limits.hpp"
#include "codistill/data/tags.hpp"

namespace codistill {
namespace {

using Labels = std::span<const double>;

bool is_fractional(double label) { return !std::isnan(label) && label != std::trunc(label); }

template <class T>
void require_finite_values(std::span<const T> values, Range rows, Table& table, bool are_labels) {
  const bool allows_nan = are_labels ? table.skips_missing_labels : table.imputes;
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
                  !std::isnan(values[at]) ? ""
                  : are_labels            ? ", or pass --missing-targets skip"
                                          : ", or train with --missing impute");
}

std::optional<Index> hot_column(Labels row) {
  const auto one = std::ranges::find(row, 1.0);
  if (one == row.end() || std::ranges::count(row, 0.0) != std::ssize(row) - 1) return {};
  return one - row.begin();
}

bool is_bit(double label, std::optional<Index> ignore_index) {
  return label == 0 || label == 1 || std::isnan(label) ||
         (ignore_index && label == static_cast<double>(*ignore_index));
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

/// How often each label that counts occurs.
std::map<double, Index> count_each_label(Table& table, const LabelCoder& coder) {
  std::map<double, Index> counts;
  scan_labels(table, [&](Range rows, Labels labels) {
    coder.for_each_label(rows, labels, [&](Index row, double label) {
      if (counts[label]++ == 0) coder.name_of(label, row);
    });
    if (std::ssize(counts) <= limits::kClasses) return;
    throw bad_input(
        "{} holds more than {} different labels, which is the limit for classes. To predict a "
        "quantity, pass --task regress.",
        table.labels_source, format_count(limits::kClasses));
  });
  if (counts.empty()) throw no_label_counts(table);
  return counts;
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

Error no_label_counts(const TableInfo& table) {
  return bad_input("no label of {} counts: in the rows that are used, all are ignored or missing.",
                   table.labels_source);
}

bool look_like_masks(Table& table, std::optional<Index> ignore_index) {
  constexpr std::size_t kMostValues = 3;  // Such as 0, 1 and a mark for void pixels.
  std::set<double> values;
  scan_labels(table, [&](Range /*rows*/, Labels labels) {
    for (const double label : labels) {
      if (values.size() <= kMostValues && !std::isnan(label) &&
          !(ignore_index && label == static_cast<double>(*ignore_index)))
        values.insert(label);
    }
  });
  return !table.has_text_labels && values.size() <= kMostValues &&
         std::ranges::none_of(values, is_fractional);
}

void refuse_likely_classes(Table& table, std::optional<Index> ignore_index, std::string_view language_model) {
  if (table.label_width == 1) return;
  const Range rows{0, std::min(table.rows, divide_up(4096, table.label_width))};
  std::vector<double> labels(rows.count * table.label_width),
      features(table.width == table.label_width ? labels.size() : 0);
  table.read_labels(rows, labels.data());
  if (!features.empty()) table.read_features(rows, features.data());
  if (std::ranges::all_of(labels, [&](double label) { return is_bit(label, ignore_index); })) {
    scan_labels(table, [&](Range some, Labels values) {
      for (Index r = 0; r < some.count; ++r) {
        if (hot_column(values.subspan(r * table.label_width, table.label_width))) continue;
        throw bad_input(
            "the labels are 0 or 1, but {} is not one-hot. Correct it; for independent labels, pass --task "
            "multi-label; or to predict them as quantities, pass --task regress.",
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
  Index odd = 0, present = 0;
  Index first_row = 0;
  double first = 0;
  scan_labels(table, [&](Range rows, Labels labels) {
    for (Index r = 0; r < rows.count; ++r) {
      if (std::ranges::all_of(labels.subspan(r * width, width),
                              [](double label) { return std::isnan(label); }))
        continue;
      ++present;
      const bool is_odd =
          width > 1 ? !hot_column(labels.subspan(r * width, width)) : is_fractional(labels[r]);
      if (!is_odd || odd++ > 0) continue;
      first_row = rows.first + r;
      first = labels[r];
    }
  });
  if (odd == 0) return TaskKind::classify;
  if (width > 1 || odd * 10 > present) return TaskKind::regress;
  throw bad_input(
      "{} holds {}, but {} of the {} labels are whole numbers. To predict a quantity, pass --task regress; "
      "to classify, correct the labels that are not.",
      table.source_of(first_row, true), format_label(first), present - odd, present);
}

ClassList find_classes(Table& table, bool asked_for, const LabelForm& form) {
  const LabelCoder coder(table, form);
  const std::map<double, Index> counts = count_each_label(table, coder);
  ClassList classes;
  for (const auto& [label, count] : counts) {
    classes.names.push_back(coder.name_of(label, 0));
    if (!table.has_text_labels) classes.values.push_back(static_cast<Index>(label));
  }
  if (!asked_for && table.has_text_labels && look_like_tags(classes.names)) {
    throw bad_input(
        "{} holds {} combinations of {}. To predict each tag, pass --task multi-label; to make a class of "
        "each combination, pass --task classify.",
        table.labels_source, format_count(classes.size()), counted(find_tags(classes.names).size(), "tag"));
  }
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
  return classes;
}

bool holds_tags(Table& table, std::optional<Index> ignore_index) {
  if (table.has_text_labels || table.label_width > 1) return table.has_text_labels;
  bool has_larger = false, has_fraction = false;
  scan_labels(table, [&](Range /*rows*/, Labels labels) {
    for (const double label : labels) {
      has_larger = has_larger || (label > 1 && label != 255 && !is_bit(label, ignore_index));
      has_fraction = has_fraction || is_fractional(label);
    }
  });
  return has_larger && !has_fraction;
}

ClassList find_labels(Table& table, const LabelForm& form) {
  if (form.has_tags) {
    const std::vector<std::string> cells =
        find_classes(table, true, {.ignore_index = form.ignore_index}).names;
    if (look_like_rows_of_bits(cells))
      throw bad_input(
          "{} holds whole rows of 0 and 1 in its cells. Give each label a column, and list those in "
          "--labels.",
          table.labels_source);
    ClassList tags = find_tags(cells);
    if (tags.empty()) throw bad_input("{} holds no tag.", table.labels_source);
    return tags;
  }
  if (std::ssize(table.label_columns) == form.channels) return {table.label_columns, {}};
  if (table.label_width == 1 && !table.label_column.empty()) return {{table.label_column}, {}};
  return {ClassList::numbered(form.channels).names, {}};
}

}  // namespace codistill
