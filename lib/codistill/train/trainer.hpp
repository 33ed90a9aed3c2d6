#pragma once

#include <memory>
#include <optional>

#include "codistill/train/interruptions.hpp"
#include "codistill/train/journal.hpp"
#include "codistill/train/scoring/evaluators.hpp"
#include "codistill/train/step/learner.hpp"
#include "codistill/train/tally.hpp"
#include "codistill/train/team_health.hpp"

namespace codistill {

/// How a launch ended, as the chief tells it.
struct Outcome {
  ExitCode code = ExitCode::done;
  std::string json;
  std::string table;
};

/// One training rank's run, from the restore to the summary.
///
/// A failure that a team or the I/O thread finds is only noted, and a meeting is called. It is thrown after
/// the loop, when all ranks stand at the same step.
class Trainer {
 public:
  Trainer(const Context& context, const Plan& plan, const TrainingData& data,
          const std::optional<EvaluatorLink>& evaluators, Interruptions& interruptions, const Mirror& mirror);

  Outcome run();

 private:
  void collect_state();
  std::optional<std::string> earlier_results(const Origin& origin) const;
  void begin(const Origin& origin);
  bool is_finished() const;
  bool after_step();
  Milestone what_is_due(Meetings::Reasons reasons);
  void pass(Milestone milestone);
  void count_work();

  void call_meetings();
  void end_steps();
  void throw_any_failure();
  Outcome stop();
  Outcome conclude();

  const Context& context_;
  const TrainOptions& options_;
  const Plan& plan_;
  const TrainingData& data_;
  Interruptions& interruptions_;
  const Mirror& mirror_;
  TeamGroups groups_;
  std::unique_ptr<Model> model_;
  Learner learner_;
  std::unique_ptr<Referee> referee_;
  Tally tally_;
  BestWeights best_;
  TeamHealth health_;
  RunState state_;
  RunFolder folder_;
  std::optional<ProgressDisplay> display_;
  std::optional<Saver> saver_;
  std::optional<Journal> journal_;

  Index step_ = 0;  ///< Steps done.
  Index counted_until_ = 0;
  std::optional<std::string> stopped_by_;
  std::optional<Error> failure_;
  Stopwatch uncounted_time_, since_checkpoint_, since_step_;
  double longest_gap_seconds_ = 0;
};

}  // namespace codistill
