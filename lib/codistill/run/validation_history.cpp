#include "codistill/run/validation_history.hpp"

namespace codistill {
namespace {

double mean_validation_loss(const Evaluation& evaluation) {
  double loss = 0;
  for (const Metrics& team : evaluation.validation) loss += team.loss;
  return loss / static_cast<double>(evaluation.validation.size());
}

}  // namespace

bool ValidationHistory::is_best(const Evaluation& evaluation) const {
  return !evaluation.validation.empty() && mean_validation_loss(evaluation) < best_loss_;
}

bool ValidationHistory::add(const Evaluation& evaluation, Index step, bool scheduled) {
  return !evaluation.validation.empty() && add(mean_validation_loss(evaluation), step, scheduled);
}

bool ValidationHistory::add(double loss, Index step, bool scheduled) {
  // No comparison holds for a NaN, so it is never a gain.
  if (scheduled) {
    const bool gain = loss < best_scheduled_loss_;
    stale_evaluations_ = gain ? 0 : stale_evaluations_ + 1;
    if (gain) best_scheduled_loss_ = loss;
  }
  if (!(loss < best_loss_)) return false;
  best_loss_ = loss;
  best_step_ = static_cast<double>(step);
  return true;
}

std::optional<Index> ValidationHistory::best_step() const {
  return best_step_ >= 0 ? std::optional(static_cast<Index>(best_step_)) : std::nullopt;
}

bool ValidationHistory::decide_to_stop(Index patience) {
  stale_at_stop_ =
      patience > 0 && stale_evaluations_ >= static_cast<double>(patience) ? stale_evaluations_ : 0;
  return has_stopped(patience);
}

void ValidationHistory::add_to(State& state) {
  state.counters.insert(state.counters.end(), {{"best_loss", &best_loss_},
                                               {"best_step", &best_step_},
                                               {"best_scheduled_loss", &best_scheduled_loss_},
                                               {"stale_scorings", &stale_evaluations_},
                                               {"stale_at_verdict", &stale_at_stop_}});
}

}  // namespace codistill
