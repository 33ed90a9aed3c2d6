#pragma once

#include <optional>

#include "codistill/checkpoint/state.hpp"
#include "codistill/run/options/train_options.hpp"

namespace codistill {

/// The first sign that a team has diverged.
struct Divergence {
  enum Kind { none, loss_not_finite, loss_exploded, bad_update };

  Kind kind = none;
  Index step = 0;     ///< As the log counts, from 1.
  double growth = 0;  ///< How many times too large the loss or the update is.
};

struct LossTotal {
  double loss = 0, targets = 0;

  double mean() const { return loss / targets; }
  LossTotal operator+(LossTotal other) const { return {loss + other.loss, targets + other.targets}; }
};

/// Compares a team's loss with that of its first step, or with a blind guess's if that is higher. A loss that
/// shoots up often comes down again, so only one that stays far up, or is beyond any hope, is a divergence.
class LossWatch {
 public:
  /// A checkpoint of so high a loss does not push the last good one out.
  static constexpr double kHighGrowth = 2;

  LossWatch(double chance_loss, Index steps_per_epoch)
      : chance_loss_(chance_loss), window_(std::min<Index>(steps_per_epoch, 100)) {}

  bool knows_first_loss() const { return first_loss_ >= 0; }
  /// Of these steps, which follow those of the last call.
  void add(LossTotal total, Range steps);
  /// The loss of the last step's batch after its update. A step's own loss says nothing of that update.
  void add_after_update(LossTotal total, Index steps, bool is_last);
  void add(Divergence found);

  /// Of the recent steps' mean: one batch may be an outlier either way.
  double growth() const;
  /// Whether the weights of add_after_update() may be unfit to go on from.
  bool is_high() const;
  /// The weights have been replaced by good ones.
  void forget_recent_steps() { newer_ = older_ = {}, growth_after_update_ = 0; }
  const Divergence& divergence() const { return divergence_; }
  void add_to(State& state) { state.counters.push_back({"first_loss", &first_loss_, true}); }

 private:
  struct Sum {
    LossTotal total;
    Index steps = 0;
  };

  double growth_of(double loss) const;

  double chance_loss_;
  Index window_;
  Sum newer_, older_;  ///< Together they cover at least the window.
  double first_loss_ = -1;
  double last_growth_ = 0, growth_after_update_ = 0;
  std::optional<Divergence> suspected_;
  Divergence divergence_;
};

/// What to say of the teams' divergences, of which at least one is real: the earliest, and whose it is.
std::string describe_divergence(const std::vector<Divergence>& teams, const TrainOptions& options);
/// How to go on. `last_good` names a checkpoint.
std::string advice_after_divergence(const std::optional<std::string>& last_good, const TrainOptions& options);

}  // namespace codistill
