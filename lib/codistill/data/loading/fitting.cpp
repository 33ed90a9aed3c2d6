#include "codistill/data/loading/fitting.hpp"

#include <cmath>
#include <numeric>
#include <set>

#include "codistill/comm/agreement.hpp"
#include "codistill/comm/sharing.hpp"
#include "codistill/config/values.hpp"
#include "codistill/core/text.hpp"
#include "codistill/data/labels.hpp"
#include "codistill/data/spellings.hpp"
#include "codistill/data/value_warnings.hpp"

namespace codistill {
namespace {

using Numbers = std::vector<double>;

/// How often each class occurs, or the Moments of the targets in the data's units.
Numbers measure_labels(Table& table, const RowSelection& rows, const DataSpec& spec) {
  const Index positions = element_count(spec.positions());
  Numbers counts(spec.classes.size());
  Moments moments(spec.classes.empty() ? table.label_width : 0);
  LabelCoder coder(table, spec.classes, spec.has_class_per_position());
  std::vector<std::int32_t> classes;
  scan_labels(table, [&](Range some, std::span<const double> labels) {
    classes.resize(counts.empty() ? 0 : some.count * positions);
    if (!counts.empty()) coder.encode(some, labels, classes.data());
    for (Index r = 0; r < some.count; ++r) {
      if (!rows.contains(some.first + r)) continue;
      if (counts.empty()) moments.add(&labels[r * table.label_width]);
      for (Index i = 0; !counts.empty() && i < positions; ++i) ++counts[classes[r * positions + i]];
    }
  });
  return counts.empty() ? moments.values : counts;
}

/// A field has one scale for each of its channels, if a short first or last axis looks like those.
TargetScaling standard_scaling(const std::vector<Numbers>& moments, const Shape& field) {
  constexpr Index kMostTargetChannels = 8;
  const Index width = std::ssize(moments.front()) / 2;
  const bool is_first = !field.empty() && field.front() <= std::min(kMostTargetChannels, field.back());
  const Index channels = field.empty()                         ? width
                         : is_first                            ? field.front()
                         : field.back() <= kMostTargetChannels ? field.back()
                                                               : 1;
  TargetScaling scaling{.stride = is_first ? width / channels : 1};
  const Numbers pooled = pooled_moments(moments, channels, scaling.stride);
  for (Index c = 0; c < channels; ++c) {
    const double mean = pooled[1 + c], std_dev = std::sqrt(pooled[1 + channels + c] / pooled[0]);
    scaling.offsets.push_back(mean);
    scaling.scales.push_back(std_dev > 1e-14 * std::abs(mean) ? std_dev : 1);
  }
  return scaling;
}

/// `moments` are the count, then each target's mean, and then each one's sum of squared deviations.
double mean_square_of(const Numbers& moments, const TargetScaling& scaling) {
  const Index width = std::ssize(moments) / 2;
  double sum = 0;
  for (Index i = 0; i < width; ++i) {
    sum += (std::pow(moments[1 + i] - scaling.offset(i), 2) + moments[1 + width + i] / moments[0]) /
           std::pow(scaling.scale(i), 2);
  }
  return sum / static_cast<double>(width);
}

/// Beside other gaps and other texts, "NA" is a category. Otherwise it is the gaps.
void decide_on_na(std::vector<std::string>& names) {
  const auto is_text = [](const std::string& name) {
    return !name.empty() && !may_mean_missing(name) && !parse_number<double>(name);
  };
  const bool has_gaps = !names.empty() && names.front().empty();
  if (has_gaps && std::ranges::any_of(names, is_text)) return;
  if (std::erase_if(names, may_mean_missing) > 0 && !has_gaps) names.insert(names.begin(), "");
}

void describe_encoding(const FeatureEncoding& encoding, const Schema& table, const ColumnStatistics& found,
                       TrainingData& data) {
  std::vector<std::string> categorical, imputed, empty;
  const auto name_of = [&](Index column) {
    return table.columns.empty() ? fmt::format("feature {} of {}", column + 1, table.width)
                                 : excerpt(table.columns[column]);
  };
  for (Index column = 0; column < encoding.width; ++column) {
    const auto missing = static_cast<Index>(found.rows - found.counts[column]);
    if (encoding.categories.contains(column)) {
      categorical.push_back(
          fmt::format("{} ({} values)", name_of(column), encoding.categories.at(column).size()));
      if (const auto alike = find_look_alikes(encoding.categories.at(column))) {
        data.warnings.push_back(fmt::format("{} and {} in {} look alike, but are two categories.",
                                            excerpt(alike->first), excerpt(alike->second), name_of(column)));
      }
    } else if (missing > 0) {
      imputed.push_back(fmt::format("{} ({})", name_of(column), counted(missing, "row")));
    }
    if (found.counts[column] == 0) empty.push_back(name_of(column));
  }
  if (!categorical.empty())
    data.notes.push_back(fmt::format("Encoded one-hot: {}.", format_list(categorical, 8)));
  if (!imputed.empty())
    data.notes.push_back(fmt::format("Filled in with the training mean: {}.", format_list(imputed, 8)));
  if (!empty.empty() && table.nd_shape.empty())
    data.warnings.push_back(fmt::format("no training row has a value in {}.", format_list(empty, 5)));
}

void append(std::vector<std::string>& all, const std::vector<std::string>& more) {
  all.insert(all.end(), more.begin(), more.end());
}

}  // namespace

std::vector<std::string> Fitting::from_each_set(const std::function<std::string(Table&)>& work) const {
  std::vector<std::string> all = all_gather_results(world_, [&] {
    const std::string own = training_.on_node([&](const auto& table) { return work(*table); });
    return represents_ ? own : "";
  });
  std::erase(all, "");
  return all;
}

void Fitting::fit_features(const TableInfo& first, bool keeps_shape, TrainingData& data) const {
  const TableInfo& own = training_.info();
  std::vector<Index> categorical;
  for (const auto& [column, names] : own.categories) categorical.push_back(column);
  std::set<Index> of_any_team;
  for (const std::vector<Index>& columns : all_gather_value(world_, categorical))
    of_any_team.insert(columns.begin(), columns.end());
  categorical.assign(of_any_team.begin(), of_any_team.end());
  const bool imputes = reduced(world_, own.imputes ? 1 : 0, Reduction::max) > 0;
  if (!categorical.empty() && keeps_shape) {
    throw SharedError(
        bad_input("{} of {} is categorical, but its one-hot encoding has no place in the samples of this "
                  "model. Use the default --model, which takes plain rows.",
                  first.describe_feature(categorical.front()), first.features_source));
  }
  ColumnStatistics found;
  for (const std::string& bytes :
       from_each_set([&](Table& table) { return measure_columns(table, rows_, categorical).serialized(); }))
    found.add(ColumnStatistics::from_serialized(bytes));
  for (auto& [column, names] : found.categories) decide_on_na(names);
  FeatureEncoding& encoding = data.spec.features = {first.width, first.columns, found.categories, {}, {}};
  for (Index column = 0; imputes && column < first.width; ++column) {
    const bool is_number = !encoding.categories.contains(column);
    encoding.means.push_back(is_number && found.counts[column] > 0
                                 ? static_cast<float>(found.sums[column] / found.counts[column])
                                 : 0);
    if (is_number && found.counts[column] < found.rows && !keeps_shape) encoding.flagged.push_back(column);
  }
  describe_encoding(encoding, first, found, data);
}

void Fitting::weigh_classes(const Numbers& counts, DataSpec& spec) const {
  const double rows = std::reduce(counts.begin(), counts.end());
  if (options_.class_weights == "balanced") {
    const auto occurring = static_cast<double>(counts.size() - std::ranges::count(counts, 0.0));
    for (const double count : counts)
      spec.class_weights.push_back(count > 0 ? static_cast<float>(rows / occurring / count) : 1);
    return;
  }
  for (const std::string& item : values::items_of(options_.class_weights))
    spec.class_weights.push_back(static_cast<float>(parse_number<double>(item).value()));
  if (spec.class_weights.size() == counts.size()) return;
  throw SharedError(bad_input(
      "--class-weights has {}, but there are {} classes: {}. Give one for each, in that order.",
      counted(std::ssize(spec.class_weights), "weight"), counts.size(), format_list(spec.classes.names)));
}

void Fitting::fit_labels(bool task_is_asked_for, TrainingData& data) const {
  DataSpec& spec = data.spec;
  const bool classifies = spec.task == TaskKind::classify;
  if (classifies ? options_.normalize_targets != NormalizeTargets::none : !options_.class_weights.empty()) {
    throw SharedError(
        bad_input("{}, but this is a {}. Drop it, or pass --task {}.",
                  classifies ? "--normalize-targets scales quantities" : "--class-weights needs classes",
                  classifies ? "classification" : "regression", classifies ? "regress" : "classify"));
  }
  std::vector<Numbers> sets;
  const auto measure = [&](Table& table) {
    if (!classifies) require_quantities(table);
    return pack(measure_labels(table, rows_, spec));
  };
  for (const std::string& bytes : from_each_set(measure)) sets.push_back(unpack<Numbers>(bytes));
  if (!classifies) {
    const Numbers moments = pooled_moments(sets, spec.schema.label_width, 1);
    if (options_.normalize_targets == NormalizeTargets::standard) {
      spec.targets = standard_scaling(sets, spec.schema.label_nd_shape);
    } else {
      append(data.warnings, warnings_about_target_units(moments, spec.schema));
    }
    data.target_mean_square = mean_square_of(moments, spec.targets);
  } else {
    Numbers counts(spec.classes.size());
    for (const Numbers& set : sets) std::ranges::transform(counts, set, counts.begin(), std::plus());
    const bool is_said =
        !spec.classes.warnings(static_cast<Index>(std::reduce(counts.begin(), counts.end()))).empty();
    if (!task_is_asked_for && !is_said && spec.schema.label_width == 1)
      append(data.warnings, warnings_about_classes(spec.classes, counts));
    if (options_.class_weights.empty()) return;
    weigh_classes(counts, spec);
    std::vector<std::string> items;
    for (Index i = 0; i < spec.classes.size(); ++i)
      items.push_back(fmt::format("{:.3g} for {}", spec.class_weights[i], spec.classes.names[i]));
    data.notes.push_back(fmt::format("The classes' weights are {}.", format_list(items, 8)));
  }
}

Baseline baseline_of(const NodeTable& table, const RowSelection& rows, const DataSpec& spec) {
  const auto found = unpack<Numbers>(table.on_reader(
      [&](const auto& opened) { return rows.empty() ? "" : pack(measure_labels(*opened, rows, spec)); }));
  if (found.empty()) return {};
  if (spec.task == TaskKind::classify)
    return {std::ranges::max(found) / std::reduce(found.begin(), found.end()), {}};
  const std::span<const double> squares = std::span(found).last(found.size() / 2);
  const auto varying = static_cast<double>(squares.size() - std::ranges::count(squares, 0.0));
  Baseline baseline;
  for (Index output = 0; output < std::ssize(squares); ++output) {
    const double variance = squares[output] / found[0] / std::pow(spec.targets.scale(output), 2);
    baseline.error_factors.push_back(varying == 0   ? NAN
                                     : variance > 0 ? static_cast<float>(1 / variance / varying)
                                                    : 0);
  }
  return baseline;
}

}  // namespace codistill
