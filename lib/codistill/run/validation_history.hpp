#pragma once

#include <limits>
#include <optional>

#include "codistill/checkpoint/state.hpp"
#include "codistill/run/records/records.hpp"

namespace codistill {

/// The best validation loss so far, taken as the mean over the teams, and how long ago the last gain was.
class ValidationHistory {
 public:
  /// Returns whether this is the best so far. An evaluation that is only due to the end of the run can be the
  /// best, but is not `scheduled`: it does not count for patience, or a run that is extended would stop at
  /// another step.
  bool add(const Evaluation& evaluation, Index step, bool scheduled);

  bool add(double loss, Index step, bool scheduled);
  /// What add() would return.
  bool is_best(const Evaluation& evaluation) const;
  std::optional<Index> best_step() const;
  double best_loss() const { return best_loss_; }

  /// Asked at each evaluation before its own result is in, so the decision does not depend on timing.
  bool decide_to_stop(Index patience);
  /// Whether the last such decision was to stop, and still would be.
  bool has_stopped(Index patience) const {
    return patience > 0 && stale_at_stop_ >= static_cast<double>(patience);
  }

  void add_to(State& state);

 private:
  double best_loss_ = std::numeric_limits<double>::infinity();
  double best_step_ = -1;
  double best_scheduled_loss_ = std::numeric_limits<double>::infinity();
  double stale_evaluations_ = 0;
  double stale_at_stop_ = 0;
};

}  // namespace codistill
