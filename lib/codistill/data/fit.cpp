#include "codistill/data/fit.hpp"

#include "codistill/core/text.hpp"
#include "codistill/data/find_layout.hpp"

namespace codistill {
namespace {

Normalize choose_normalization(const DataOptions& options, const InputNeeds& needs, DataFit& data) {
  const Schema& schema = data.spec.schema;
  if (schema.has_several_inputs && !needs.chooses_normalization) return options.normalize;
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

const char* noun_for(TaskKind task) {
  return task == TaskKind::regress    ? "regression"
         : task == TaskKind::classify ? "classification"
                                      : "multi-label task";
}

void refuse_options_of_other_tasks(const DataOptions& options, TaskKind task) {
  const bool regresses = task == TaskKind::regress;
  const auto refuse_unless = [&](bool fits, const std::string& reason, const char* other_task) {
    if (!fits)
      throw bad_input("{}, but this is a {}. Drop it, or pass --task {}.", reason, noun_for(task),
                      other_task);
  };
  refuse_unless(regresses || options.normalize_targets == NormalizeTargets::none,
                "--normalize-targets scales quantities", "regress");
  refuse_unless(!regresses || options.classes.empty(), "--classes needs classes", "classify");
  refuse_unless(!regresses || options.class_weights.empty(), "--class-weights needs classes", "classify");
  if (regresses && options.ignore_index)
    throw bad_input(
        "--ignore-index is for classes. In a regression, store missing targets as NaN, and pass "
        "--missing-targets skip.");
  const std::optional<TaskLoss> loss = loss_named(options.loss);
  refuse_unless(loss != TaskLoss::cross_entropy || task == TaskKind::classify,
                "--loss cross_entropy needs classes", "classify");
  refuse_unless(loss != TaskLoss::bce || !regresses, "--loss bce needs 0/1 labels", "multi-label");
  const bool compares_quantities = loss && loss != TaskLoss::cross_entropy && loss != TaskLoss::bce;
  refuse_unless(!compares_quantities || regresses, fmt::format("--loss {} compares quantities", options.loss),
                "regress");
}

void require_output_for_labels(const TableInfo& outline, const InputNeeds& needs, const DataSpec& spec) {
  if (!needs.output_shape || spec.has_class_per_position() || spec.schema.label_nd_shape.empty()) return;
  const Shape output = needs.output_shape(spec), labels = spec.schema.label_shape();
  if (is_split_of(output, labels) || !spec.own_loss.output_shape.empty()) return;
  throw bad_input(
      "{} has labels of the shape {}, but the model gives {}. It must give the labels' shape, or for a class "
      "at each position, that shape with the classes as a first or last axis.",
      outline.labels_source, format_shape(labels), format_shape(output));
}

void choose_loss(const DataOptions& options, const InputNeeds& needs, DataSpec& spec) {
  if (needs.own_loss) spec.own_loss = needs.own_loss;
  if (spec.task != TaskKind::regress) return;
  spec.regression_loss = loss_named(options.loss).value_or(TaskLoss::mse);
  spec.own_loss.activation.clear();
  if (!needs.own_loss) return;
  const Shape outputs = needs.output_shape ? needs.output_shape(spec) : needs.own_loss_outputs;
  if (element_count(outputs) > spec.schema.label_width) spec.own_loss.output_shape = outputs;
}

void note_ignored_labels(const InputNeeds& needs, DataFit& data) {
  DataSpec& spec = data.spec;
  if (data.has_ignored_labels) {
    data.notes.push_back(
        spec.schema.skips_missing_labels
            ? "Some labels are missing, and count in neither the loss nor the metrics."
            : fmt::format("The label {} counts in neither the loss nor the metrics.", spec.ignored_value()));
  }
  if (spec.own_loss) spec.own_loss.masks_labels = needs.own_loss_masks(spec);
  if (!spec.moves_labels || data.augmentation.shift == 0 || data.augmentation.wraps) return;
  data.has_ignored_labels = true;
  if (spec.own_loss && !spec.own_loss.masks_labels) {
    throw bad_input(
        "--augment shift leaves a border without labels, which --loss would get as {} and does not mask. "
        "Mask them there, or use roll.",
        spec.ignored_value());
  }
}

}  // namespace

void DataFit::require_same_scale(const TableInfo& table, const std::string& name,
                                 const std::string& first_name) const {
  if (spec.tokens || spec.normalize != Normalize::automatic || table.holds_bytes == unshaped.holds_bytes)
    return;
  throw bad_input(
      "of {} and {}, only one holds uint8, which is divided by 255. Store both alike, or, if their "
      "scales are the same, pass --normalize none or standard.",
      first_name, name);
}

DataFit fit(const TableInfo& outline, std::span<const DataSummary> sets, const DataOptions& options,
            const InputNeeds& needs) {
  DataFit data = fit_inputs(outline, sets, options, needs);
  data.spec.take_task(sets.front().task);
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
  refuse_options_of_other_tasks(options, data.spec.task);
  choose_loss(options, needs, data.spec);
  require_output_for_labels(outline, needs, data.spec);
  data.spec.has_tags = sets.front().has_tags;
  if (options.augment.is_on()) fit_augmentation(options, needs, data);
  fit_labels(sets, options, needs, data);
  if (needs.own_loss || data.spec.regression_loss != TaskLoss::mse) data.constant_loss = 0;
  data.has_ignored_labels = std::ranges::any_of(sets, &DataSummary::has_ignored_labels);
  note_ignored_labels(needs, data);
  return data;
}

}  // namespace codistill
