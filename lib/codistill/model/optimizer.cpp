#include "codistill/model/optimizer.hpp"

#include <utility>

namespace codistill {

std::vector<std::string> OptimizerSpec::moment_names() const {
  if (kind != OptimizerKind::sgd) return {"exp_avg", "exp_avg_sq"};
  return momentum > 0 ? std::vector<std::string>{"momentum_buffer"} : std::vector<std::string>{};
}

Optimizer::Optimizer(OptimizerSpec spec, const Layout& layout, int rank, SumOverTeam sum_over_team)
    : spec_(spec),
      parts_(layout.parts_of(rank)),
      slices_(layout.slices_of(rank)),
      norms_(layout, rank, 2, std::move(sum_over_team)) {
  while (moments_.size() < spec_.moment_names().size()) moments_.emplace_back("moment", layout.shard_size());
}

UpdateSlice Optimizer::slice_of(const Layout::Part& part, Floats weights, Floats gradients) const {
  const auto moment = [&](std::size_t i) {
    return i < moments_.size() ? moments_[i].window(part.in_shard) : Floats();
  };
  return {weights.window(part.place), gradients.window(part.place), moment(0), moment(1)};
}

void Optimizer::update(Floats weights, Floats gradients, double rate, Index step) {
  const UpdateRule rule{rate, spec_.weight_decay, step};
  if (spec_.clip_norm > 0) clip(gradients);
  if (spec_.kind == OptimizerKind::lamb) return update_with_lamb(weights, gradients, rule);
  for (const Layout::Part& part : slices_) {
    const UpdateSlice slice = slice_of(part, weights, gradients);
    if (spec_.kind == OptimizerKind::sgd) {
      sgd_update(slice, rule, spec_.momentum);
    } else {
      adam_update(slice, rule, spec_.kind == OptimizerKind::adamw);
    }
  }
}

void Optimizer::clip(Floats gradients) {
  sum_values(norms_.of({gradients}), whole_norm_);
  for (const Layout::Part& part : slices_) {
    clip_gradients(gradients.window(part.place), whole_norm_, spec_.clip_norm);
  }
}

void Optimizer::update_with_lamb(Floats weights, Floats gradients, UpdateRule rule) {
  for (const Layout::Part& part : slices_) lamb_direction(slice_of(part, weights, gradients), rule);
  const Doubles norms = norms_.of({weights, gradients});
  for (Index i = 0; i < std::ssize(parts_); ++i) {
    lamb_update(slice_of(parts_[i], weights, gradients), rule, norms.window({2 * i, 2}));
  }
}

}  // namespace codistill
