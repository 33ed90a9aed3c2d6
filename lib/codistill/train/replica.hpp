#pragma once

#include "codistill/infer/evaluation.hpp"
#include "codistill/sites/rounds.hpp"
#include "codistill/train/due_work_queue.hpp"
#include "codistill/train/run_setup.hpp"
#include "codistill/train/train_step.hpp"

namespace codistill {

/// A rank's training step, with what feeds it: its team's rows, the other teams, the teachers and evaluation.
/// It has all of the rank's large buffers, and its constructor touches none of them, so it can run under a
/// MemoryBudget. All of it is collective over the training ranks.
struct Replica {
  Replica(Job& job, const Topology& topology, const RunSetup& run_setup,
          const std::optional<EvaluatorLink>& evaluators);

  /// Returns their fingerprint, which is empty without any.
  std::string load_teachers() const;
  /// From the seed, and then from each team's --init-from, if it has one.
  void read_initial_weights() const;

  TeamGroups groups;
  const RunSetup& setup;
  DataLoader loader;
  std::unique_ptr<UnlabelledRows> unlabelled;
  std::unique_ptr<Teachers> teachers;
  StepTransfers transfers;
  std::unique_ptr<SiteRounds> rounds;  ///< Only of a site, whose peers they are.
  std::unique_ptr<Peers> peers_in_job;
  Peers& peers;
  TrainStep step;
  std::unique_ptr<EvaluationService> evaluation;
  BestWeights best;

 private:
  StepOptions step_options() const;
};

}  // namespace codistill
