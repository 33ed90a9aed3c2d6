#pragma once

#include <utility>
#include <vector>

#include "codistill/run/records/records.hpp"
#include "codistill/train/train_step.hpp"

namespace codistill {

/// A team's running totals. All its ranks hold the same.
class TeamTotals {
 public:
  /// The work of all its ranks since the last call, which must not reach across the start of an epoch.
  void add(const std::vector<RankWork>& ranks, double seconds, bool starts_epoch);

  /// Without work since the last line, its distillation loss is that line's.
  TeamRecord record() const;
  /// The recent means start again.
  void start_line() { last_line_ = std::exchange(recent_, {}); }

  /// For a team whose weights are put back.
  void forget_losses() { recent_ = last_line_ = epoch_ = {}; }

  void add_to(State& state);

 private:
  struct Sums {
    double loss = 0;
    double rows = 0;
    double distill_loss = 0;
    double distilled_rows = 0;
  };

  Sums recent_;
  Sums last_line_;
  Sums epoch_;
  TeamRecord totals_;
};

}  // namespace codistill
