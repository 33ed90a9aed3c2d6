#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "codistill/core/index.hpp"

namespace codistill {

struct Quality {
  double loss;
  std::optional<double> accuracy;  ///< None for a regression.
};

/// The result of one scoring.
struct Scores {
  std::vector<Quality> test;  ///< One for each team, or none.
  std::vector<Quality> validation;
  std::optional<Quality> ensemble;  ///< On the test set, with several teams.
  std::optional<double> disagreement;
};

/// One team's training so far. It is all doubles, so that one all-reduce can collect every team's.
struct TeamRecord {
  double recent_loss = 0;  ///< The mean since the team's last line in metrics.jsonl.
  double recent_distill_loss = 0;
  double recently_distilled_rows = 0;
  double epoch_loss = 0;  ///< The mean over the latest epoch.
  double samples = 0;
  double seconds = 0;
  double compute_seconds = 0;
  double reduce_seconds = 0;
  double wait_seconds = 0;
  double bytes_sent = 0;
};

/// One line of metrics.jsonl for each team.
struct StepReport {
  Index step = 0;  ///< Steps done.
  Index epoch = 0;
  double rate = 0;
  std::vector<TeamRecord> teams;
  std::optional<Scores> scores;
};

/// What this launch's numbered checkpoints have cost.
struct CheckpointCosts {
  Index count = 0;
  double pause_seconds = 0;
  double write_seconds = 0;
};

struct RunSummary {
  StepReport last;
  std::vector<std::uint64_t> weights_hashes;
  int ranks = 0;
  int evaluators = 0;
  std::string task;
  std::string test_fingerprint;
  std::string transport;
  std::string device;
  std::string matrix_library;
  bool out_of_patience = false;
  std::optional<Index> best_step;
  double best_validation_loss = 0;
  CheckpointCosts checkpoints;

  /// All teams' samples over the slowest team's time.
  double samples_per_second() const;
};

}  // namespace codistill
