#include "codistill/tasks/objective.hpp"

namespace codistill {

Objective::Objective(LossSpec spec, Index width, Index max_rows, Grains grains)
    : spec_(spec),
      width_(width),
      grains_{grains.count, grains.max_rows > 0 ? grains.max_rows : max_rows},
      row_sums_("loss sums", grains_.count * grains_.max_rows) {}

void Objective::differentiate(Floats outputs, const Batch& batch, TeacherOutputs teachers, Index team_targets,
                              Index step, std::optional<double> team_weight) {
  const Index first_sum = batch.first_grain * grains_.max_rows;
  loss_and_gradient(spec_, batch,
                    {.width = width_,
                     .outputs = outputs,
                     .teachers = teachers,
                     .sums = row_sums_.subspan({first_sum, row_sums_.size() - first_sum}),
                     .grain_capacity = grains_.max_rows},
                    1 / static_cast<float>(team_targets), step,
                    team_weight > 0.0 ? std::optional(1 / *team_weight) : std::nullopt);
}

LossSums Objective::take_sums(const std::function<void(std::span<double>)>& complete) {
  const std::vector<RowLoss> rows = to_host(row_sums_);
  zero(row_sums_);
  LossSums sums;
  std::vector<double> of_grains(2 * grains_.count);  // [grains, task or distillation]
  for (Index i = 0; i < std::ssize(rows); ++i) {
    of_grains[i / grains_.max_rows * 2] += rows[i].task;
    of_grains[i / grains_.max_rows * 2 + 1] += rows[i].distillation;
    const Index step = rows[i].steps_until_non_finite - 1;
    if (step >= 0) sums.first_non_finite_step = std::min(step, sums.first_non_finite_step.value_or(step));
  }
  if (complete) complete(of_grains);
  for (Index grain = 0; grain < grains_.count; ++grain) {
    sums.task += of_grains[2 * grain];
    sums.distillation += of_grains[2 * grain + 1];
  }
  return sums;
}

}  // namespace codistill
