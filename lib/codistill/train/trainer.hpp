#pragma once

#include <memory>
#include <optional>

#include "codistill/infer/evaluation.hpp"
#include "codistill/run/interruptions.hpp"
#include "codistill/run/mirror/mirror.hpp"
#include "codistill/train/divergence.hpp"
#include "codistill/train/due_work_queue.hpp"
#include "codistill/train/replica.hpp"
#include "codistill/train/team_health.hpp"
#include "codistill/train/team_totals.hpp"

namespace codistill {

/// How a launch ended, as rank 0 reports it.
struct Outcome {
  ExitCode code = ExitCode::done;
  std::string json;
  std::string table;
};

/// One training rank's run, from the restore to the summary. trainer_endings.cpp has what follows the last
/// step, and trainer_sites.cpp what only a site does.
///
/// A failure that a team or the I/O thread finds is only noted, and a sync point is requested. It is thrown
/// after the loop, when all ranks are at the same step.
class Trainer {
 public:
  /// `spare_memory` is the bytes that the rank has left on the host.
  Trainer(Job& job, const Topology& topology, const TrainOptions& options, Replica& replica,
          double spare_memory, Interruptions& interruptions, const Mirror& mirror);

  Outcome run();

 private:
  void collect_state();
  std::optional<std::string> earlier_results(const ResumePoint& resume_point) const;

  void begin(const ResumePoint& resume_point);
  bool has_all_steps() const;
  bool is_finished() const;
  void take_step();
  bool after_step();
  /// Returns whether to take another step.
  bool finish_step(SyncPoints::Reasons reasons, SiteNews news);
  DueWork what_is_due(SyncPoints::Reasons reasons);
  void handle(DueWork due);
  void evaluate();
  void count_work();
  /// Runs the last batch again, for the loss of the weights that are about to be saved.
  void judge_weights();
  /// It also tells the LossWatch of any step whose loss was not finite.
  LossTotal add_up_losses(const std::vector<RankWork>& ranks);
  void note_divergence();
  /// On rank 0, how to go on after a divergence.
  std::string advice();
  void mention_costly_checkpoints();

  void request_sync_points();
  /// Before anything is written to the run folder.
  void join_sites(bool is_resumed);
  /// Before a launch's first step. Returns whether to take it.
  bool catch_up_with_sites();
  SiteNews meet_sites();
  void conclude_with_sites(SiteNews& news);
  void take_news(const SiteNews& news);
  void save_site_record();
  void throw_divergence_of_site();

  void end_steps();
  void throw_any_failure();
  void throw_any_divergence();
  void save_last_good_state(bool has_diverged);
  Outcome stop();
  std::optional<Evaluation> evaluate_best();
  Outcome summarize();

  Job& job_;
  const Topology& topology_;
  Console console_;
  const TrainOptions& options_;
  const RunSetup& setup_;
  const TrainingData& data_;
  Interruptions& interruptions_;
  const Mirror& mirror_;
  Replica& replica_;
  const TeamGroups& groups_;
  TrainStep& train_step_;
  SiteRounds* rounds_;  ///< Null unless the job is a site.
  BestWeights& best_;
  double spare_memory_;
  TeamTotals totals_;
  LossWatch loss_watch_;
  TeamHealth health_;
  RunState state_;
  RunFolder folder_;
  std::optional<ProgressDisplay> display_;
  std::optional<Saver> saver_;
  std::optional<DueWorkQueue> due_work_;

  std::string teacher_fingerprint_;
  Index step_ = 0;  ///< Steps done.
  Index counted_until_ = 0;
  std::optional<std::string> stopped_by_;
  std::optional<Error> failure_;
  bool has_stepped_ = false, has_mentioned_checkpoints_ = false;
  Stopwatch since_begin_, uncounted_time_, since_checkpoint_, since_step_;
  double longest_gap_seconds_ = 0;
};

}  // namespace codistill
