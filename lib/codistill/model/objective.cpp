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
      totals_("loss totals", 2 * spec.grains) {}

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
  count_losses(out.terms, batch, step, 0);
  if (!peer_outputs.empty()) {
    out.weight *= spec_.distill_weight;
    add_distillation(outputs, peer_outputs, out);
    count_losses(out.terms, batch, step, spec_.grains);
  }
  return out.gradient;
}

void Objective::count_losses(ConstFloats terms, const Batch& batch, Index step, Index first_total) {
  const Index size = (batch.grain_rows > 0 ? batch.grain_rows : batch.rows) * width_;
  for (Index grain = 0; grain * size < terms.size(); ++grain) {
    add_losses(terms.window(Range{0, terms.size()}.block(grain, size)), step,
               totals_.window({first_total + batch.first_grain + grain, 1}));
  }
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

LossSums Objective::take_sums(const std::function<void(std::span<double>)>& complete) {
  const auto totals = to_host(totals_);
  zero(totals_);
  LossSums sums;
  std::vector<double> of_grains;
  for (const LossTotal& total : totals) {
    of_grains.push_back(total.sum);
    const Index step = total.steps_until_non_finite - 1;
    if (step >= 0) sums.first_non_finite_step = std::min(step, sums.first_non_finite_step.value_or(step));
  }
  if (complete) complete(of_grains);
  for (Index grain = 0; grain < spec_.grains; ++grain) {
    sums.task += of_grains[grain];
    sums.distillation += of_grains[spec_.grains + grain];
  }
  return sums;
}

}  // namespace codistill
