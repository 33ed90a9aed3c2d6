#include "codistill/tasks/objective.hpp"
#include "codistill/core/profile.hpp"

namespace codistill {

Objective::Objective(LossSpec spec, Index width, Index max_rows, Index grains,
                     std::unique_ptr<OwnLossNetwork> own)
    : spec_(spec),
      width_(width),
      max_rows_(max_rows),
      grains_(grains),
      own_(std::move(own)),
      row_sums_("loss sums", grains_ * max_rows_) {
  spec_.only_distils = own_ != nullptr;
}

void Objective::differentiate(const OutputChunk& chunk, const Batch& batch, const LabelCount& of_team,
                              Index step) {
  const ProfileRegion region("loss", own_ ? ProfileRegion::whole : ProfileRegion::part);
  const DeviceSpan<RowLoss> sums = row_sums_.subspan({chunk.grain * max_rows_, max_rows_});
  LossScales scales(1 / static_cast<float>(of_team.counted));
  scales.unlabelled = 1 / static_cast<float>(of_team.all);
  if (of_team.weight > 0) scales.task = 1 / of_team.weight;
  const auto apply_built_in = [&] {
    loss_and_gradient(spec_, batch,
                      {.width = width_,
                       .rows = chunk.rows,
                       .outputs = chunk.outputs,
                       .teachers = chunk.teachers,
                       .sums = sums},
                      scales, step);
  };
  if (!own_) return apply_built_in();
  own_->differentiate(chunk.outputs, batch, [&](const SampleLosses& losses) {
    const bool distils = chunk.teachers.count() > 0;
    if (distils) apply_built_in();
    apply_own_loss(losses, scales.task, distils, step, sums, chunk.outputs);
  });
}

bool Objective::takes_head_logits(const Batch& batch) const {
  return spec_.task_loss == TaskLoss::cross_entropy && batch.weights.empty() && batch.class_weights.empty() &&
         !batch.has_unlabelled && !own_;
}

void Objective::differentiate(const HeadLogits& logits, Index grain, const Batch& batch,
                              const LabelCount& of_team, Index step) {
  const ProfileRegion region("loss");
  cross_entropy_in_place(logits, batch.classes, spec_.label_smoothing,
                         row_sums_.subspan({grain * max_rows_, max_rows_}),
                         1 / static_cast<float>(of_team.counted), step);
}

LossSums Objective::take_sums(const std::function<void(std::span<double>)>& complete) {
  const std::vector<RowLoss> rows = to_host(row_sums_);
  zero(row_sums_);
  LossSums sums;
  std::vector<double> of_grains(2 * grains_);  // [grains, task or distillation]
  for (Index i = 0; i < std::ssize(rows); ++i) {
    of_grains[i / max_rows_ * 2] += rows[i].task;
    of_grains[i / max_rows_ * 2 + 1] += rows[i].distillation;
    const Index step = rows[i].steps_until_non_finite - 1;
    if (step >= 0) sums.first_non_finite_step = std::min(step, sums.first_non_finite_step.value_or(step));
  }
  if (complete) complete(of_grains);
  for (Index grain = 0; grain < grains_; ++grain) {
    sums.task += of_grains[2 * grain];
    sums.distillation += of_grains[2 * grain + 1];
  }
  return sums;
}

}  // namespace codistill
