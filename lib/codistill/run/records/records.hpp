#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "codistill/core/index.hpp"
#include "codistill/core/profile.hpp"
#include "codistill/run/records/site_record.hpp"

namespace codistill {

struct Metrics {
  double loss;
  std::optional<double> accuracy;         ///< Only for a classifier.
  std::optional<double> perplexity = {};  ///< Only for a language model.
  std::optional<double> r2 = {};          ///< Only for a regression whose targets vary.
  std::optional<double> f1 = {};          ///< Only for a multi-label task, over all its labels together.
  /// Of each class, where there is a label for each position. NaN for one that is neither true nor predicted.
  std::vector<double> iou = {};
  double count = 0;  ///< What the loss is the mean over: the labels that count.
};

inline double dice_from_iou(double iou) { return 2 * iou / (1 + iou); }
/// Over the classes that have one.
std::optional<double> mean_iou(const std::vector<double>& iou);

/// The result of one evaluation.
struct Evaluation {
  std::vector<Metrics> test;  ///< One for each team, or none.
  std::vector<Metrics> validation;
  std::optional<Metrics> ensemble;  ///< On the test set, with several teams.
  std::optional<double> disagreement;
  /// With one data set for each team: [team of the model][team of the validation rows], and each model on all
  /// of those rows.
  std::vector<std::vector<Metrics>> validation_by_team = {};
  std::vector<Metrics> pooled_validation = {};
};

/// One team's training so far. It is all doubles, so that one all-reduce can collect every team's.
struct TeamRecord {
  double recent_loss = 0;  ///< The mean since the team's last line in metrics.jsonl, or NaN without targets.
  double recent_distill_loss = 0;
  double recently_distilled_rows = 0;
  double epoch_loss = 0;  ///< The mean over the latest epoch.
  double samples = 0;
  double seconds = 0;
  double compute_seconds = 0;
  double reduce_seconds = 0;
  double wait_seconds = 0;
  double bytes_sent = 0;
  double gradient_norm = 0;  ///< In the last step, if that has a line.
  double loss_growth = 0;    ///< The recent loss over that of the start.
  double has_high_loss = 0;  ///< 1 or 0, as LossWatch::is_high() says.
};

/// One line of metrics.jsonl for each team.
struct StepReport {
  Index step = 0;  ///< Steps done.
  Index epoch = 0;
  std::vector<double> lrs;  ///< Each team's.
  std::vector<TeamRecord> teams;
  std::optional<Evaluation> evaluation;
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
  Index context = 0;  ///< The mean tokens in a sample of a language model.
  std::string test_fingerprint;
  std::string transport;
  std::string device;
  std::string matrix_library;
  bool out_of_patience = false;
  std::optional<Index> best_step;
  double best_validation_loss = 0;
  CheckpointCosts checkpoints;
  /// Each team's values of the options in which they differ. Empty if all are alike.
  std::vector<std::map<std::string, std::string>> differences = {};
  bool has_one_model = false;  ///< The teams have merged their weights, so none is the best.

  std::optional<Evaluation> of_best = {};  ///< Of the weights of best_step.
  std::optional<double> test_majority_share = {}, validation_majority_share = {};
  double constant_loss = 0;  ///< That of the best constant prediction on the training rows; 0 if unknown.
  std::vector<ProfileEntry> profile = {};  ///< Of rank 0 in this launch.
  std::optional<SiteRecord> sites = {};
  std::vector<std::string> classes = {};  ///< Only where each has an IoU.

  /// All teams' samples over the slowest team's time.
  double samples_per_second() const;
};

/// "1,200 samples/s", or tokens where a sample is a `context` of them.
std::string format_throughput(double samples_per_second, Index context);

/// The content of summary.json.
std::string summary_json(const RunSummary& summary);

Index steps_of_summary(const std::string& json);
bool is_summary_of(const std::string& json, Index step, const std::string& test_fingerprint);

std::string table_of_profile(const std::vector<ProfileEntry>& profile);
/// What --json prints in place of the summary when a run stops early.
std::string stop_json(Index step, Index total_steps, const std::string& cause, const std::string& checkpoint);

/// Each team's loss and accuracy, for a person.
std::string summary_table(const RunSummary& summary);

}  // namespace codistill
