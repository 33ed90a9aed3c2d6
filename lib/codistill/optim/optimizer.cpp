#include "codistill/optim/optimizer.hpp"

#include <utility>

namespace codistill {

std::vector<std::string> OptimizerOptions::moment_names() const {
  if (optimizer != OptimizerKind::sgd) return {"exp_avg", "exp_avg_sq"};
  return momentum > 0 ? std::vector<std::string>{"momentum_buffer"} : std::vector<std::string>{};
}

Optimizer::Optimizer(OptimizerOptions options, const ParameterLayout& layout, int rank,
                     SumOverTeam sum_over_team, const std::vector<std::string>& head)
    : options_(options),
      slices_(layout.slices_of(rank)),
      runs_(runs_of(options, layout, rank, head)),
      norms_(layout, rank, 2, std::move(sum_over_team)) {
  while (moments_.size() < options_.moment_names().size())
    moments_.emplace_back("moment", layout.shard_size());
}

std::vector<Optimizer::Run> Optimizer::runs_of(const OptimizerOptions& options, const ParameterLayout& layout,
                                               int rank, const std::vector<std::string>& head) {
  const bool spares_vectors = options.decay == Decayed::matrices && options.weight_decay > 0;
  const bool by_tensor = spares_vectors || !head.empty() || options.optimizer == OptimizerKind::lamb;
  const std::vector<ParameterLayout::Slice> parts =
      by_tensor ? layout.parts_of(rank) : layout.slices_of(rank);
  std::vector<Run> runs;
  for (std::size_t i = 0; i < parts.size(); ++i) {
    const bool is_spared = spares_vectors && layout.tensors()[i].shape.size() < 2;
    runs.push_back({parts[i], is_spared ? 0 : options.weight_decay,
                    by_tensor && std::ranges::count(head, layout.tensors()[i].name) > 0});
  }
  return runs;
}

UpdateSlice Optimizer::slice_of(const ParameterLayout::Slice& part, const Weights& weights,
                                Floats gradients) const {
  const auto moment = [&](std::size_t i) {
    return i < moments_.size() ? moments_[i].subspan(part.in_shard) : Floats();
  };
  const DeviceSpan<BFloat16> rounded = weights.working_copy();
  return {weights.master().subspan(part.range), gradients.subspan(part.range), moment(0), moment(1),
          rounded.empty() ? rounded : rounded.subspan(part.range)};
}

void Optimizer::update(const Weights& weights, Floats gradients, LearningRates rates, Index step,
                       bool measures) {
  UpdateRule rule{rates.lr, 0, step, options_.betas};
  if (measures || options_.clip_norm > 0) sum_values(norms_.of({gradients}), whole_norm_);
  if (options_.clip_norm > 0) clip(gradients);
  for (const Run& run : runs_) {
    const UpdateSlice slice = slice_of(run.part, weights, gradients);
    rule.lr = run.is_head ? rates.head : rates.lr;
    rule.weight_decay = run.weight_decay;
    if (options_.optimizer == OptimizerKind::sgd) {
      sgd_update(slice, rule, options_.momentum, options_.nesterov);
    } else if (options_.optimizer == OptimizerKind::lamb) {
      lamb_direction(slice, rule);
    } else {
      adam_update(slice, rule, options_.optimizer == OptimizerKind::adamw);
    }
  }
  if (options_.optimizer == OptimizerKind::lamb) take_lamb_step(weights, gradients, rule, rates);
}

void Optimizer::clip(Floats gradients) const {
  for (const ParameterLayout::Slice& part : slices_) {
    clip_gradients(gradients.subspan(part.range), whole_norm_, options_.clip_norm);
  }
}

void Optimizer::take_lamb_step(const Weights& weights, Floats gradients, UpdateRule rule,
                               LearningRates rates) {
  const Doubles norms = norms_.of({weights.master(), gradients});
  for (Index i = 0; i < std::ssize(runs_); ++i) {
    rule.lr = runs_[i].is_head ? rates.head : rates.lr;
    lamb_update(slice_of(runs_[i].part, weights, gradients), rule, norms.subspan({2 * i, 2}));
  }
}

}  // namespace codistill
