#pragma once

#include <deque>
#include <optional>

#include "codistill/core/pinned_buffer.hpp"
#include "codistill/infer/evaluation.hpp"
#include "codistill/run/checkpoints/saver.hpp"
#include "codistill/run/run_folder.hpp"
#include "codistill/run/validation_history.hpp"
#include "codistill/train/progress.hpp"
#include "codistill/train/run_setup.hpp"

namespace codistill {

/// The log, evaluation or save that is due after a step.
struct DueWork {
  Index step = 0;  ///< Steps done.
  bool logged = false;
  bool evaluated = false;
  bool evaluation_is_scheduled = false;
  bool saved = false;
  bool is_last = false;
  std::optional<Error> error;  ///< Why nothing may be saved from here.
};

/// The master weights that validation has found best. No step touches them, so they are on the host.
struct BestWeights {
  BestWeights(Index size, bool has_evaluators, bool by_sites)
      : candidate(has_evaluators && !by_sites ? size : 0), best(size), is_chosen_by_sites(by_sites) {}

  /// Takes the weights that were just submitted. Without evaluators their result is known already.
  void consider(ConstFloats weights, EvaluationService& evaluation) const;

  PinnedBuffer<float> candidate;  ///< Those that the evaluators are working on.
  PinnedBuffer<float> best;
  ValidationHistory history;
  bool is_chosen_by_sites;  ///< From all their losses, and not by this job's.
};

/// Due logs, evaluations and saves that wait for the other teams' records or for the evaluators, while
/// training goes on. They are flushed in order: first a step's lines are written, then best.h5, then its
/// checkpoint. So a checkpoint never gets ahead of metrics.jsonl, and no result depends on when a message
/// arrived.
class DueWorkQueue {
 public:
  struct Sinks {
    EvaluationService& evaluation;
    BestWeights& best;
    const RunFolder& folder;
    Saver& saver;
    ProgressDisplay& display;
  };

  DueWorkQueue(Job& job, const RunSetup& setup, const TeamGroups& groups, Sinks sinks);

  void add(DueWork due, const TeamRecord& own_team);

  /// Flushes those that are complete, and waits for all up to `step`.
  void flush(Index step);
  void flush_all() { flush(std::numeric_limits<Index>::max()); }
  /// So that the snapshot is free again.
  void flush_checkpoints();

  /// Of the last one flushed.
  const StepReport& report() const { return report_; }
  /// Set on rank 0, if it could not write the lines.
  const std::optional<Error>& failure() const { return failure_; }

 private:
  struct Entry : DueWork {
    std::vector<TeamRecord> teams;
    Request gathering;
  };

  void publish(Entry& entry, std::optional<Evaluation> evaluation);

  const RunSetup& setup_;
  const TeamGroups& groups_;
  Group leaders_;
  Sinks sinks_;
  std::deque<Entry> entries_;
  StepReport report_;
  std::optional<Error> failure_;
};

}  // namespace codistill
