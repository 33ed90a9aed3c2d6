#pragma once

#include <limits>
#include <optional>

#include "codistill/checkpoint/state.hpp"
#include "codistill/report/records.hpp"

namespace codistill {

/// The best validation loss so far, taken as the mean over the teams, and how long ago the last gain was.
class ValidationHistory {
 public:
  /// Returns whether this is the best so far. A scoring that only the end of the run brought about can be the
  /// best, but is not `scheduled`: it does not count for patience, or a run that is extended would stop at
  /// another step.
  bool add(const Scores& scores, Index step, bool scheduled);

  std::optional<Index> best_step() const;
  double best_loss() const { return best_loss_; }

  /// Asked at each scoring, before its own result is in: the verdict does not depend on how fast that comes.
  bool decide_to_stop(Index patience);
  /// Whether the last such verdict was to stop, and still would be.
  bool has_stopped(Index patience) const {
    return patience > 0 && stale_at_verdict_ >= static_cast<double>(patience);
  }

  void add_to(State& state);

 private:
  double best_loss_ = std::numeric_limits<double>::infinity();
  double best_step_ = -1;
  double best_scheduled_loss_ = std::numeric_limits<double>::infinity();
  double stale_scorings_ = 0;
  double stale_at_verdict_ = 0;
};

}  // namespace codistill
