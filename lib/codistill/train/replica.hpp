#pragma once

#include "codistill/train/run_setup.hpp"
#include "codistill/train/train_step.hpp"

namespace codistill {

/// A rank's training step, with what feeds it: its team's rows, the other teams, and the teachers. All of it
/// is collective over the training ranks.
struct Replica {
  Replica(Job& job, const TeamGroups& team_groups, const RunSetup& run_setup);

  /// Returns their fingerprint, which is empty without any.
  std::string load_teachers() const;
  /// From each team's --init-from, if it has one. Returns the config and tokenizer files that came with them.
  std::string read_initial_weights() const;

  const TeamGroups& groups;
  const RunSetup& setup;
  DataLoader loader;
  std::unique_ptr<UnlabelledRows> unlabelled;
  std::unique_ptr<Teachers> teachers;
  StepTransfers transfers;
  std::unique_ptr<Peers> peers;
  TrainStep step;

 private:
  StepOptions step_options() const;
};

}  // namespace codistill
