#pragma once

#include <nlohmann/json_fwd.hpp>

#include <string>

#include "codistill/run/records/records.hpp"
#include "codistill/storage/files.hpp"

namespace codistill {

/// One line of metrics.jsonl, read back.
struct MetricLine {
  using Field = std::optional<double> MetricLine::*;

  Index step = 0;
  Index epoch = 0;
  Index team = 0;
  std::optional<double> lr, train_loss, distill_loss, test_loss, test_accuracy, validation_loss,
      validation_accuracy, ensemble_loss, ensemble_accuracy, disagreement, samples, bytes_sent,
      compute_seconds, reduce_seconds, wait_seconds, test_perplexity, validation_perplexity,
      ensemble_perplexity, pooled_validation_loss, pooled_validation_accuracy, test_r2, validation_r2,
      ensemble_r2, grad_norm;
  /// Only a summary has these.
  std::optional<double> best_test_loss, best_test_accuracy, best_test_r2, best_test_perplexity;
  std::optional<double> test_f1, validation_f1;
  std::vector<double> iou = {};  ///< Of the weights that eval takes: on the test set, or else in validation.
};

/// Nothing unless it has a step and a team.
std::optional<MetricLine> metric_line_of(const nlohmann::ordered_json& line);

struct BestTeam {
  Index team;
  std::string loss;  ///< The one that decided, as in "validation loss".

  std::string sentence() const;
};

/// The team with the lowest loss on rows that all share: in validation, or else in the test, or else in
/// training.
std::optional<BestTeam> best_team(const std::vector<MetricLine>& teams);

/// Skips what is not a whole line of metrics, such as the one that a running job is writing.
std::vector<MetricLine> parse_metrics(std::string_view text);

/// A run folder's metrics.jsonl.
class MetricsFile {
 public:
  /// Drops the lines after `step`, which the run is about to repeat, and one that a kill cut short.
  MetricsFile(const std::string& path, Index step);

  /// Returns the lines that it wrote.
  std::string append(const StepReport& report) const;
  /// From any thread.
  void sync() const { file_.sync(); }

 private:
  OpenFile file_;
};

}  // namespace codistill
