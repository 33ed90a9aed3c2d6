#pragma once

#include "codistill/data/loading/training_data.hpp"
#include "codistill/infer/predictor.hpp"
#include "codistill/run/records/records.hpp"

namespace codistill {

/// What is evaluated during training.
struct EvaluationSetup {
  const Task& task;
  std::span<const Model> models;  ///< Each team's.
  const TrainingData& data;
  bool has_same_weights = false;  ///< All teams submit the same, as they do to validate a merge.

  /// Between ranks, metrics travel as one array of doubles: these columns for the test set, and then again
  /// for the validation rows. They are the loss and the accuracy or R² of each team and of the ensemble, and
  /// the disagreement.
  Index columns() const { return 2 * (std::ssize(models) + 1) + 1; }
  /// With one data set for each team, the columns follow once more for each team's validation rows. There the
  /// last is the number of their targets.
  bool validates_across_teams() const {
    return data.has_set_for_each_team && data.validates() && !data.validation;
  }
  Index metric_count() const { return (2 + (validates_across_teams() ? std::ssize(models) : 0)) * columns(); }
  Evaluation unpack(std::span<const double> metrics) const;
  bool has_rows() const { return data.test || data.validates(); }
};

/// Runs models over the test and validation rows. A group's ranks take turns with the batches, whose sums are
/// then added in order, so that the results are the same bits for any group.
///
/// `weights` has each team's, or null for a team that is left out. Each function is collective over
/// `ranks`, and writes setup.columns() means, which are 0 where this rank lacks the weights.
class Evaluator {
 public:
  using TeamWeights = std::span<const Weights* const>;

  explicit Evaluator(const EvaluationSetup& setup);

  /// With `partners`, each of which has one team's weights, the predictions are all-gathered for the
  /// ensemble.
  void test(TeamWeights weights, const Group& ranks, const Group* partners, std::span<double> means);
  void validate(TeamWeights weights, const Group& ranks, std::span<double> means);
  Index validation_targets() const { return validation_rows_.value().count_all_targets(); }

 private:
  void average(DataLoader& loader, const Group& ranks, std::span<double> means,
               const std::function<void(const Batch&, Doubles)>& sum_batch);
  void sum_teams(TeamWeights weights, const Batch& batch, ConstFloats error_factors, Doubles sums);
  void sum_ensemble(const Batch& batch, Doubles sums);
  void sum_metrics(ConstFloats predictions, const Batch& batch, ConstFloats error_factors,
                   Doubles sums) const;

  EvaluationSetup setup_;
  int teams_;
  Predictor predictor_;
  std::optional<DataLoader> test_rows_, validation_rows_;
  DeviceBuffer<float> test_factors_, validation_factors_;  ///< Those of the sets' baselines.
  DeviceBuffer<std::int32_t> choices_;                     ///< [teams, batch]
  DeviceBuffer<double> batch_sums_;                        ///< [batches, columns]
};

}  // namespace codistill
