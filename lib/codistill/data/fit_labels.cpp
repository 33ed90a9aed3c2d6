#include <cmath>
#include <numeric>

#include "codistill/config/values.hpp"
#include "codistill/core/text.hpp"
#include "codistill/data/fit.hpp"

namespace codistill {
namespace {

using Numbers = std::vector<double>;

/// A field has one scale for each of its channels, if a short first or last axis looks like those. Targets
/// that --augment moves must share a scale with those whose place they take.
TargetScaling standard_scaling(const std::vector<Numbers>& moments, const std::vector<Numbers>& counts,
                               const Shape& field, const std::optional<SampleLayout>& moved) {
  constexpr Index kMostTargetChannels = 8;
  const Index width = std::ssize(moments.front()) / 2;
  const bool is_first = moved
                            ? moved->has_channels_first()
                            : !field.empty() && field.front() <= std::min(kMostTargetChannels, field.back());
  const Index channels = moved                                 ? moved->channels()
                         : field.empty()                       ? width
                         : is_first                            ? field.front()
                         : field.back() <= kMostTargetChannels ? field.back()
                                                               : 1;
  TargetScaling scaling{.stride = is_first ? width / channels : 1};
  const Numbers pooled = pooled_moments(moments, channels, scaling.stride, counts);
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
  std::vector<Numbers> of_sets, counts;
  Numbers present(width);
  for (const DataSummary& set : sets) {
    of_sets.push_back(set.labels);
    counts.push_back(set.label_counts);
    for (Index i = 0; i < width; ++i)
      present[i] += set.label_counts.empty() ? set.labels[0] : set.label_counts[i];
  }
  const Numbers moments = pooled_moments(of_sets, width, 1, counts);
  const double all_present = std::reduce(present.begin(), present.end());
  const auto scale_by = [&](const TargetScaling& scaling) {
    spec.targets = scaling;
    data.constant_loss = data.target_mean_square = 0;
    for (Index i = 0; i < width; ++i) {
      const double weight = present[i] / all_present / std::pow(scaling.scale(i), 2),
                   variance = moments[1 + width + i] / moments[0];
      data.constant_loss += weight * variance;
      data.target_mean_square += weight * (variance + std::pow(moments[1 + i] - scaling.offset(i), 2));
    }
  };
  const bool predicts_targets = spec.own_loss.output_shape.empty();
  if (options.normalize_targets == NormalizeTargets::standard && !predicts_targets)
    throw bad_input("--normalize-targets needs one output for each target, but --loss takes more. Drop it.");
  if ((needs.chooses_target_scaling && predicts_targets) ||
      options.normalize_targets == NormalizeTargets::standard) {
    const TargetScaling own =
        standard_scaling(of_sets, counts, spec.schema.label_nd_shape, data.augmentation.labels);
    const Index recorded = std::ssize(needs.recorded_targets.scales);
    scale_by((recorded == width && !spec.moves_labels) || recorded == std::ssize(own.scales)
                 ? needs.recorded_targets
                 : own);
    // These are other targets than the first weights knew.
    if (data.target_mean_square > kLargestMeanSquare || data.constant_loss < 1 / kLargestMeanSquare)
      scale_by(own);
    return;
  }
  scale_by({});
  if (data.target_mean_square > 1 && !needs.own_loss.activation.empty()) {
    data.warnings.emplace_back(fmt::format("the model ends in a {}, which cannot reach targets of a size of "
                                           "about {:.3g}. If they are a mask, store it as 0 and 1.",
                                           needs.own_loss.activation, std::sqrt(data.target_mean_square)),
                               Objection::labels);
  }
  if (data.target_mean_square <= kLargestMeanSquare) return;
  data.warnings.emplace_back(
      fmt::format("the targets have a size of about {:.3g}, which trains badly unless the weights already "
                  "predict such values. Compare --normalize-targets standard.",
                  std::sqrt(data.target_mean_square)));
}

/// -count log(count / all)
double entropy_term(double count, double all) { return count > 0 ? -count * std::log(count / all) : 0; }

void weigh_classes(const std::string& asked, const std::vector<float>& balanced, DataFit& data) {
  const ClassList& classes = data.spec.classes;
  std::vector<float>& weights = data.spec.class_weights;
  if (asked == "balanced") {
    weights = balanced;
  } else {
    for (const std::string& item : values::items_of(asked))
      weights.push_back(static_cast<float>(parse_number<double>(item).value()));
  }
  if (weights.size() != balanced.size()) {
    throw bad_input("--class-weights has {}, but there are {} classes: {}. Give one for each, in that order.",
                    counted(std::ssize(weights), "weight"), balanced.size(), format_list(classes.names));
  }
  std::vector<std::string> items;
  items.reserve(classes.size());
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

ClassList classes_of_all(std::span<const DataSummary> sets) {
  std::vector<ClassList> of_sets;
  for (const DataSummary& set : sets) {
    if (!set.classes.empty()) of_sets.push_back(set.classes);
  }
  return ClassList::of_all(of_sets);
}

/// Masks often mark the pixels without a label with 255, and other data with -1.
void look_for_void_label(const ClassList& classes, Index outputs, const std::string& source,
                         Warnings& warnings) {
  const Index numbered = std::max<Index>(outputs, 2);
  std::vector<Index> strays = classes.numbers().value_or(std::vector<Index>());
  std::erase_if(strays, [&](Index number) { return number >= 0 && number < numbered; });
  if (strays.size() != 1 || classes.size() < 3) return;
  const std::string text = fmt::format(
      "{0} has the labels {1}, but the model has {2}. If {3} marks those that should not count, pass "
      "--ignore-index {3}.",
      source, format_list(classes.names), counted(outputs, "output"), strays.front());
  if (classes.size() != outputs)
    throw bad_input("{} Otherwise change the model's last layer, or pass --task regress.", text);
  if (strays.front() == 255) warnings.emplace_back(text, Objection::labels);
}

void fit_classes(std::span<const DataSummary> sets, const DataOptions& options, const InputNeeds& needs,
                 DataFit& data) {
  ClassList& classes = data.spec.classes =
      options.classes.empty() ? classes_of_all(sets) : sets.front().classes;
  if (classes.size() < 2 && sets.size() > 1)
    throw bad_input(
        "fewer than two classes have --share-min-rows rows at any team. Declare the classes with --classes.");
  if (classes.size() < 2)
    throw bad_input("every label of {} is {}, so there is nothing to classify.", options.data.front(),
                    classes.names.front());
  if (options.task == TaskKind::automatic) add_warnings(data.warnings, classes.warnings());
  const Index outputs = !needs.output_shape ? 0
                                            : element_count(needs.output_shape(data.spec)) /
                                                  element_count(data.spec.positions());
  const bool is_binary = loss_named(options.loss) == TaskLoss::bce;
  if (outputs > 0 && options.classes.empty())
    look_for_void_label(classes, outputs, options.data.front(), data.warnings);
  if (outputs > 1 && options.classes.empty()) classes.fit_to_outputs(outputs, data.warnings);
  data.spec.has_one_logit =
      classes.size() == 2 &&
      (outputs > 0 ? outputs == 1
                   : is_binary || (needs.own_loss && element_count(needs.own_loss_outputs) == 1));
  if (is_binary && !data.spec.has_one_logit) {
    throw bad_input(
        "--loss bce takes one logit for two classes, but there are {} classes{}. Drop it, or for independent "
        "labels, pass --task multi-label.",
        classes.size(), outputs > 0 ? ", and the model has " + counted(outputs, "output") : "");
  }
  const Numbers counts = count_classes(sets, classes);
  const double rows = std::reduce(counts.begin(), counts.end());
  const auto occurring = static_cast<double>(counts.size() - std::ranges::count(counts, 0.0));
  std::vector<float> balanced;
  for (const double count : counts) {
    data.constant_loss += entropy_term(count, rows) / rows;
    balanced.push_back(count > 0 ? static_cast<float>(rows / occurring / count) : 1);
  }
  if (!options.class_weights.empty()) weigh_classes(options.class_weights, balanced, data);
}

void fit_independent_labels(std::span<const DataSummary> sets, const DataOptions& options, DataFit& data) {
  ClassList& names = data.spec.classes = sets.front().classes;
  for (const DataSummary& set : sets) {
    if (set.has_tags != data.spec.has_tags || (!set.has_tags && set.classes.names != names.names))
      throw bad_input(
          "the training sets have other labels. Give all the same columns, or all a column of tags.");
  }
  if (data.spec.has_tags && options.classes.empty()) names = classes_of_all(sets);
  if (names.empty())
    throw bad_input("no tag has --share-min-rows rows at any team. Declare the tags with --classes.");
  if (data.spec.has_tags) add_warnings(data.warnings, names.warnings());
  const Numbers ones = count_classes(sets, names);
  Numbers counts(names.size());
  for (const DataSummary& set : sets) {
    for (Index i = 0; i < names.size() && !set.label_counts.empty(); ++i)
      counts[i] += set.label_counts[set.has_tags ? 0 : i];
  }
  const double all = std::reduce(counts.begin(), counts.end());
  std::vector<float> balanced;
  for (Index i = 0; i < names.size(); ++i) {
    const double zeros = counts[i] - ones[i];
    data.constant_loss += (entropy_term(ones[i], counts[i]) + entropy_term(zeros, counts[i])) / all;
    balanced.push_back(ones[i] > 0 && zeros > 0 ? static_cast<float>(zeros / ones[i]) : 1);
  }
  if (options.class_weights.empty()) return;
  weigh_classes(options.class_weights, balanced, data);
  data.constant_loss = 0;
}

}  // namespace

void fit_labels(std::span<const DataSummary> sets, const DataOptions& options, const InputNeeds& needs,
                DataFit& data) {
  if (data.spec.task == TaskKind::multi_label) return fit_independent_labels(sets, options, data);
  (data.spec.task == TaskKind::classify ? fit_classes : fit_targets)(sets, options, needs, data);
}

}  // namespace codistill
