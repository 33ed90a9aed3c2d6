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

/// Compares a team's loss with that of its first step, or with a blind guess's if that is higher. A loss that
/// shoots up often comes down again, so only one that stays far up, or is beyond any hope, is a divergence.
class LossWatch {
 public:
  /// A checkpoint of so high a loss does not push the last good one out.
  static constexpr double kHighGrowth = 2;

  explicit LossWatch(double chance_loss) : chance_loss_(chance_loss) {}

  bool knows_first_loss() const { return first_loss_ >= 0; }
  /// The mean over the steps since the last call, of which `steps` are now done.
  void add(double loss, Index steps, bool is_last);
  void add(Divergence found);

  double growth() const { return growth_; }
  const Divergence& divergence() const { return divergence_; }
  void add_to(State& state) { state.counters.push_back({"first_loss", &first_loss_, true}); }

 private:
  double chance_loss_;
  double first_loss_ = -1;
  double growth_ = 0;
  std::optional<Divergence> suspected_;
  Divergence divergence_;
};

/// What to say of the teams' divergences, of which at least one is real: the earliest, and whose it is.
std::string describe_divergence(const std::vector<Divergence>& teams, const TrainOptions& options);
/// How to go on. `last_good` names a checkpoint.
std::string advice_after_divergence(const std::optional<std::string>& last_good);

}  // namespace codistill
