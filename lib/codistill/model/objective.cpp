#include "codistill/model/objective.hpp"

namespace codistill {

Objective::Objective(ObjectiveSpec spec, Index width, Index most_rows, int peers)
    : spec_(spec),
      width_(width),
      peers_(peers),
      gradient_("output gradient", most_rows * width),
      terms_("loss terms", most_rows * width),
      log_p_("own probabilities", most_rows * width),
      log_q_("peers' mean", most_rows * width),
      peer_logs_("peers' probabilities", peers * most_rows * width),
      scratch_("loss scratch", std::max(1, peers) * most_rows * width),
      totals_("loss totals", 2) {}

ConstFloats Objective::differentiate(ConstFloats outputs, const Batch& batch, ConstFloats peer_outputs,
                                     Index team_rows, Index step) {
  const Index size = outputs.size();
  LossOutput out{terms_.first(size), gradient_.first(size), 1 / static_cast<float>(team_rows)};
  zero(out.gradient);
  if (batch.classes.empty()) {
    squared_error(outputs, batch.targets, width_, out);
  } else {
    log_softmax(outputs, width_, 1, log_p_, scratch_);
    cross_entropy_with_classes(log_p_.first(size), batch.classes, width_, spec_.label_smoothing, out);
  }
  add_losses(out.terms, step, totals_.window({0, 1}));
  if (!peer_outputs.empty()) {
    out.weight *= spec_.distill_weight;
    add_distillation(outputs, peer_outputs, out);
    add_losses(out.terms, step, totals_.window({1, 1}));
  }
  return out.gradient;
}

void Objective::add_distillation(ConstFloats outputs, ConstFloats peer_outputs, LossOutput out) {
  if (spec_.distill_loss == DistillLoss::mse) {
    mean_of(peer_outputs, peers_, log_q_);
    return squared_error(outputs, log_q_, width_, out);
  }
  const ConstFloats log_p = log_p_.first(outputs.size());
  if (spec_.temperature != 1) log_softmax(outputs, width_, spec_.temperature, log_p_, scratch_);
  log_softmax(peer_outputs, width_, spec_.temperature, peer_logs_, scratch_);
  log_mean_exp(peer_logs_.first(peer_outputs.size()), peers_, log_q_, scratch_);
  if (spec_.distill_loss == DistillLoss::kl) {
    return divergence_from_peers(log_p, log_q_, width_, spec_.temperature, out);
  }
  cross_entropy_with_peers(log_p, log_q_, spec_.temperature, out);
}

LossSums Objective::take_sums() {
  const auto totals = to_host(totals_);
  zero(totals_);
  LossSums sums{totals[0].sum, totals[1].sum};
  for (const LossTotal& total : totals) {
    const Index step = total.steps_until_non_finite - 1;
    if (step >= 0) sums.first_non_finite_step = std::min(step, sums.first_non_finite_step.value_or(step));
  }
  return sums;
}

}  // namespace codistill
