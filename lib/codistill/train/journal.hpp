#pragma once

#include <deque>
#include <memory>
#include <optional>

#include "codistill/report/progress.hpp"
#include "codistill/train/saving/saver.hpp"
#include "codistill/train/scoring/referee.hpp"
#include "codistill/train/scoring/validation_history.hpp"

namespace codistill {

/// A step after which something is due.
struct Milestone {
  Index step = 0;  ///< Steps done.
  bool logged = false;
  bool scored = false;
  bool scoring_is_scheduled = false;
  bool saved = false;
  std::optional<Error> veto;  ///< Why nothing may be saved from here.
};

/// The weights that validation has found best, and those that it is judging.
struct BestWeights {
  explicit BestWeights(Index size) : candidate("weights being validated", size), best("best weights", size) {}

  DeviceBuffer<float> candidate;
  DeviceBuffer<float> best;
  ValidationHistory history;
};

/// Milestones whose news is still on its way: the other teams' records, or the evaluators' scores. Training
/// does not wait for it. Each is settled in order: its lines are written, then best.h5, then its checkpoint.
/// So a checkpoint never gets ahead of metrics.jsonl, and nothing depends on when the news came.
class Journal {
 public:
  struct Outlets {
    Referee& referee;
    BestWeights& best;
    const RunFolder& folder;
    Saver& saver;
    ProgressDisplay& display;
  };

  Journal(const Context& context, const Plan& plan, const TeamGroups& groups, Outlets outlets);

  void add(Milestone milestone, const TeamRecord& own_team);

  /// Settles those whose news has come, and waits for all up to `step`.
  void settle(Index step);
  void settle_all() { settle(std::numeric_limits<Index>::max()); }
  /// So that the snapshot is free again.
  void settle_checkpoints();

  /// Of the last one settled.
  const StepReport& report() const { return report_; }
  /// The chief's, if it could not write the lines.
  const std::optional<Error>& failure() const { return failure_; }

 private:
  struct Entry : Milestone {
    std::vector<TeamRecord> teams;
    Request gathering;
  };

  void conclude(Entry& entry, std::optional<Scores> scores);

  const Plan& plan_;
  const TeamGroups& groups_;
  Group gatherers_;
  Outlets outlets_;
  bool writes_in_foreground_;
  std::deque<Entry> entries_;
  StepReport report_;
  std::optional<Error> failure_;
};

}  // namespace codistill
