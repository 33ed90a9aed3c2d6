#include "codistill/data/fit.hpp"

#include <cmath>
#include <numeric>

#include "codistill/config/values.hpp"
#include "codistill/core/text.hpp"

namespace codistill {
namespace {

using Numbers = std::vector<double>;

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

void fit_targets(std::span<const DataSummary> sets, const DataOptions& options, const InputNeeds& needs,
                 DataFit& data) {
  constexpr double kLargestMeanSquare = 400;
  DataSpec& spec = data.spec;
  const Index width = spec.schema.label_width;
  std::vector<Numbers> of_sets;
  for (const DataSummary& set : sets) of_sets.push_back(set.labels);
  const Numbers moments = pooled_moments(of_sets, width, 1);
  const auto scale_by = [&](const TargetScaling& scaling) {
    spec.targets = scaling;
    data.constant_loss = data.target_mean_square = 0;
    for (Index i = 0; i < width; ++i) {
      const double weight = 1 / std::pow(scaling.scale(i), 2) / static_cast<double>(width),
                   variance = moments[1 + width + i] / moments[0];
      data.constant_loss += weight * variance;
      data.target_mean_square += weight * (variance + std::pow(moments[1 + i] - scaling.offset(i), 2));
    }
  };
  if (needs.chooses_target_scaling || options.normalize_targets == NormalizeTargets::standard) {
    const TargetScaling own = standard_scaling(of_sets, spec.schema.label_nd_shape);
    const Index recorded = std::ssize(needs.recorded_targets.scales);
    scale_by(recorded == width || recorded == std::ssize(own.scales) ? needs.recorded_targets : own);
    // These are other targets than the first weights knew.
    if (data.target_mean_square > kLargestMeanSquare || data.constant_loss < 1 / kLargestMeanSquare)
      scale_by(own);
    return;
  }
  scale_by({});
  if (data.target_mean_square <= kLargestMeanSquare) return;
  data.warnings.emplace_back(
      fmt::format("the targets have a size of about {:.3g}, which trains badly unless the weights already "
                  "predict such values. Compare --normalize-targets standard.",
                  std::sqrt(data.target_mean_square)));
}

void weigh_classes(const std::string& asked, const Numbers& counts, DataFit& data) {
  const ClassList& classes = data.spec.classes;
  std::vector<float>& weights = data.spec.class_weights;
  const double rows = std::reduce(counts.begin(), counts.end());
  if (asked == "balanced") {
    const auto occurring = static_cast<double>(counts.size() - std::ranges::count(counts, 0.0));
    for (const double count : counts)
      weights.push_back(count > 0 ? static_cast<float>(rows / occurring / count) : 1);
  } else {
    for (const std::string& item : values::items_of(asked))
      weights.push_back(static_cast<float>(parse_number<double>(item).value()));
  }
  if (weights.size() != counts.size()) {
    throw bad_input("--class-weights has {}, but there are {} classes: {}. Give one for each, in that order.",
                    counted(std::ssize(weights), "weight"), counts.size(), format_list(classes.names));
  }
  std::vector<std::string> items;
  for (Index i = 0; i < classes.size(); ++i)
    items.push_back(fmt::format("{:.3g} for {}", weights[i], classes.names[i]));
  data.notes.push_back(fmt::format("The classes' weights are {}.", format_list(items, 8)));
}

/// An enumeration's class has its name in one set, and may have only its number in another.
Numbers count_classes(std::span<const DataSummary> sets, const ClassList& classes) {
  std::map<std::string, Index> numbers;
  for (Index i = 0; i < std::ssize(classes.values); ++i) numbers[std::to_string(classes.values[i])] = i;
  for (Index i = 0; i < classes.size(); ++i) numbers[classes.names[i]] = i;
  Numbers counts(classes.size());
  for (const DataSummary& set : sets) {
    for (Index i = 0; i < set.classes.size(); ++i) counts[numbers.at(set.classes.names[i])] += set.labels[i];
  }
  return counts;
}

void fit_classes(std::span<const DataSummary> sets, const DataOptions& options, const InputNeeds& needs,
                 DataFit& data) {
  std::vector<ClassList> of_sets;
  for (const DataSummary& set : sets) {
    if (!set.classes.empty()) of_sets.push_back(set.classes);
  }
  ClassList& classes = data.spec.classes =
      options.classes.empty() ? ClassList::of_all(of_sets) : of_sets.front();
  if (classes.size() < 2 && sets.size() > 1)
    throw bad_input(
        "fewer than two classes have --share-min-rows rows at any team. Declare the classes with --classes.");
  if (classes.size() < 2)
    throw bad_input("every label of {} is {}, so there is nothing to classify.", options.data.front(),
                    classes.names.front());
  if (options.task == TaskKind::automatic) add_warnings(data.warnings, classes.warnings());
  if (needs.output_shape && options.classes.empty())
    classes.fit_to_outputs(
        element_count(needs.output_shape(data.spec)) / element_count(data.spec.positions()), data.warnings);
  const Numbers counts = count_classes(sets, classes);
  const double rows = std::reduce(counts.begin(), counts.end());
  for (const double count : counts)
    data.constant_loss -= count > 0 ? count / rows * std::log(count / rows) : 0;
  if (!options.class_weights.empty()) weigh_classes(options.class_weights, counts, data);
}

Normalize choose_normalization(const DataOptions& options, const InputNeeds& needs, DataFit& data) {
  const Schema& schema = data.spec.schema;
  if (needs.chooses_normalization) {
    const bool are_pixels = schema.holds_bytes && schema.columns.empty() && data.range.has_large_values;
    const bool has_indicators = !data.spec.features.categories.empty() || !data.spec.features.flagged.empty();
    return are_pixels ? Normalize::automatic : has_indicators ? Normalize::numbers : Normalize::standard;
  }
  if (!needs.one_scales_bytes || !schema.holds_bytes || options.normalize != Normalize::automatic)
    return options.normalize;
  if (!needs.all_scale_bytes) {
    throw bad_input(
        "one team's model scales its inputs itself and another's does not, but all teams get the same "
        "inputs. Export it without that step, or pass --normalize none.");
  }
  data.notes.emplace_back("The model scales its inputs itself, so the bytes are not divided by 255.");
  return Normalize::none;
}

}  // namespace

DataFit fit(const TableInfo& outline, std::span<const DataSummary> sets, const DataOptions& options,
            const InputNeeds& needs) {
  DataFit data = fit_inputs(outline, sets, options, needs);
  data.spec.task = sets.front().task;
  if (const auto other =
          std::ranges::find_if(sets, [&](const auto& set) { return set.task != data.spec.task; });
      other != sets.end())
    throw bad_input("the labels of {} ask for different tasks. Pass --task.",
                    options.has_data_for_each_team()
                        ? options.data.front() + " and " + options.data.at(other - sets.begin())
                        : "the sites");
  data.spec.normalize = choose_normalization(options, needs, data);
  if (needs.one_scales_bytes && data.spec.schema.holds_bytes && standardizes(data.spec.normalize))
    data.warnings.emplace_back(
        "the model scales its inputs itself, and --normalize standard scales them again.",
        Objection::other_inputs);
  if (needs.tokens) return data;
  const bool classifies = data.spec.task == TaskKind::classify;
  if (classifies ? options.normalize_targets != NormalizeTargets::none
                 : !options.class_weights.empty() || !options.classes.empty()) {
    throw bad_input("{}, but this is a {}. Drop it, or pass --task {}.",
                    classifies                ? "--normalize-targets scales quantities"
                    : options.classes.empty() ? "--class-weights needs classes"
                                              : "--classes needs classes",
                    classifies ? "classification" : "regression", classifies ? "regress" : "classify");
  }
  (classifies ? fit_classes : fit_targets)(sets, options, needs, data);
  return data;
}

}  // namespace codistill
