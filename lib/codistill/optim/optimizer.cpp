#include "codistill/optim/optimizer.hpp"

#include <utility>

namespace codistill {

std::vector<std::string> OptimizerOptions::moment_names() const {
  if (optimizer != OptimizerKind::sgd) return {"exp_avg", "exp_avg_sq"};
  return momentum > 0 ? std::vector<std::string>{"momentum_buffer"} : std::vector<std::string>{};
}

Optimizer::Optimizer(OptimizerOptions options, const ParameterLayout& layout, int rank,
                     SumOverTeam sum_over_team, const std::vector<std::string>& head,
                     std::optional<Muon> muon)
    : options_(options),
      slices_(layout.slices_of(rank)),
      runs_(runs_of(options, layout, rank, head)),
      muon_(std::move(muon)),
      norms_(layout, rank, 2, std::move(sum_over_team)) {
  while (moments_.size() < options_.moment_names().size())
    moments_.emplace_back("moment", layout.shard_size());
}

std::vector<Optimizer::Run> Optimizer::runs_of(const OptimizerOptions& options, const ParameterLayout& layout,
                                               int rank, const std::vector<std::string>& head) {
  const bool spares_vectors = options.decay == Decayed::matrices && options.weight_decay > 0;
  const bool by_tensor = spares_vectors || !head.empty() || options.optimizer == OptimizerKind::lamb ||
                         options.optimizer == OptimizerKind::muon;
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
  if (measures || options_.clip_norm > 0) sum_values(norms_.of({gradients}), whole_norm_);
  if (options_.clip_norm > 0) clip(gradients);
  const auto slice = [&](Index run) { return slice_of(runs_[run].part, weights, gradients); };
  const auto rule = [&](Index run) {
    return UpdateRule{runs_[run].is_head ? rates.head : rates.lr, runs_[run].weight_decay, step,
                      options_.betas};
  };
  for (Index run = 0; run < std::ssize(runs_); ++run) {
    if (options_.optimizer == OptimizerKind::sgd) {
      sgd_update(slice(run), rule(run), options_.momentum, options_.nesterov);
    } else if (options_.optimizer == OptimizerKind::lamb) {
      lamb_direction(slice(run), rule(run));
    } else if (!muon_ || !muon_->takes(run)) {
      adam_update(slice(run), rule(run), options_.optimizer != OptimizerKind::adam);
    }
  }
  if (muon_) muon_->update(slice, rule);
  if (options_.optimizer != OptimizerKind::lamb) return;
  const Doubles norms = norms_.of({weights.master(), gradients});
  for (Index run = 0; run < std::ssize(runs_); ++run)
    lamb_update(slice(run), rule(run), norms.subspan({2 * run, 2}));
}

void Optimizer::clip(Floats gradients) const {
  for (const ParameterLayout::Slice& part : slices_) {
    clip_gradients(gradients.subspan(part.range), whole_norm_, options_.clip_norm);
  }
}

}  // namespace codistill
