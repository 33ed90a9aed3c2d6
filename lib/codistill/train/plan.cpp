#include "codistill/train/plan.hpp"

#include "codistill/core/system.hpp"
#include "codistill/core/text.hpp"

namespace codistill {
namespace {

/// How many buffers of the size of the weights a rank holds.
double copies_of_the_weights(const Context& context, const BatchCut& cut) {
  const TrainOptions& o = context.options;
  const double teams = o.team_count();
  if (context.is_evaluator()) return teams;
  const double share = 1.0 / context.topology.team_size();
  const auto moments = static_cast<double>(o.optimizer_spec().moment_names().size());
  const auto own_terms =
      static_cast<double>(cut.terms_of(context.job.rank() % context.topology.team_size()).count);
  const double received = (static_cast<double>(cut.terms().size()) - own_terms) * share;
  // Weights, gradients, others' slices of them, the optimizer's shard, and the snapshot of shard and weights.
  double copies = 1 + own_terms + received + moments * share + (moments + 1) * share;
  if (o.distill == Distill::weights) copies += 2 * teams + share + (o.distill_overlap ? 1 + share : 0);
  if (o.validation_fraction > 0) copies += 2 + 2 * share;
  return copies + (o.evaluators > 0 ? 1 : 0);
}

}  // namespace

Plan::Plan(const Context& context, const TrainingData& data)
    : widths(context.options.hidden),
      steps_per_epoch(divide_up(data.most_rows(), context.options.batch_size)),
      total_steps(context.options.total_steps(steps_per_epoch)),
      cut(context.options, context.topology.team_size(),
          std::min(context.options.batch_size, data.most_rows())),

      pass_rows(cut.most_pass_rows()),
      schedule{context.options.lr, context.options.schedule, context.options.warmup_steps, total_steps} {
  widths.insert(widths.begin(), data.inputs);
  widths.push_back(data.outputs);
}

void require_reproducibility(const TrainOptions& options, const Topology& topology) {
  if (!options.reproducible) return;
  if (topology.team_size() > options.grains) {
    throw bad_input(
        "--reproducible cuts each batch into {} that ranks take whole, so a team cannot have {} ranks. Use "
        "fewer ranks, or start a new run with --grains {} or more.",
        counted(options.grains, "grain"), topology.team_size(), topology.team_size());
  }
  if (options.precision != Precision::fp32) {
    throw bad_input(
        "--reproducible computes in float32, because only a vendor's library has other precisions, and it "
        "sums in an order of its own. Drop --precision.");
  }
}

void require_memory(const Context& context, const Plan& plan) {
  const double parameters = Perceptron::parameter_count(plan.widths);
  const double outputs_for_each_row =
      (7 + 3.0 * context.options.team_count()) * static_cast<double>(plan.widths.back());
  const double batch_values = static_cast<double>(plan.pass_rows + kScoringRows) *
                              (static_cast<double>(plan.widths.front()) + outputs_for_each_row);
  const double needed =
      sizeof(float) * (parameters * copies_of_the_weights(context, plan.cut) + batch_values) +
      Perceptron::working_bytes(plan.widths, {plan.pass_rows, kScoringRows});
  const int neighbours = context.job.ranks_on_this_host();
  const auto on_gpu = context.device.free_gpu_memory();
  const double available =
      on_gpu.value_or(std::min(available_node_memory() / neighbours, available_process_memory()));
  if (needed <= available) return;
  const std::string supply = on_gpu ? fmt::format("GPU {} of node {} has {} free for it",
                                                  Device::gpu()->number, host_name(), format_bytes(available))
                                    : fmt::format("node {} has {} for each of its {}", host_name(),
                                                  format_bytes(available), counted(neighbours, "rank"));
  throw bad_input(
      "a model of {:.3g} parameters (layers {}) needs about {} of memory on each rank, but {}. Use a smaller "
      "--hidden or --batch-size, or fewer ranks on each node.",
      parameters, format_shape(plan.widths), format_bytes(needed), supply);
}

std::unique_ptr<Model> make_model(const TrainOptions& options, const Shape& widths, int team_size,
                                  Index training_rows) {
  const PerceptronSpec spec{widths, options.activation, static_cast<float>(options.dropout),
                            options.precision, options.reproducible};
  return std::make_unique<Perceptron>(spec, team_size, RowLimits{training_rows, kScoringRows});
}

std::unique_ptr<Model> make_model(const Context& context, const Plan& plan) {
  return make_model(context.options, plan.widths, context.topology.team_size(), plan.pass_rows);
}

}  // namespace codistill
