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

  /// Between ranks, metrics travel as one array of sums: columns() for the test set, and then again for the
  /// validation rows. Each team and then the ensemble have model_columns(), and the disagreements come last.
  Index columns() const { return (std::ssize(models) + 1) * model_columns() + 1; }
  /// The loss and its count, the task's score and its count, and the overlaps.
  Index model_columns() const { return kTotals + 3 * task.overlap_count(); }
  static constexpr Index kTotals = 4;
  /// With one data set for each team, the columns follow once more for each team's validation rows.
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
/// `ranks`, and writes setup.columns() sums, which are 0 where this rank lacks the weights.
class Evaluator {
 public:
  using TeamWeights = std::span<const Weights* const>;

  explicit Evaluator(const EvaluationSetup& setup);

  /// With `partners`, each of which has one team's weights, the predictions are all-gathered for the
  /// ensemble.
  void test(TeamWeights weights, const Group& ranks, const Group* partners, std::span<double> sums);
  void validate(TeamWeights weights, const Group& ranks, std::span<double> sums);

 private:
  void add_up(DataLoader& loader, const Group& ranks, std::span<double> sums,
              const std::function<void(const Batch&, Doubles)>& sum_batch);
  void sum_teams(TeamWeights weights, const Batch& batch, ConstFloats error_factors, Doubles sums);
  void sum_ensemble(const Batch& batch, Doubles sums);
  void sum_scores(int model, ConstFloats predictions, const Batch& batch, ConstFloats error_factors,
                  Doubles sums) const;

  EvaluationSetup setup_;
  int teams_;
  Predictor predictor_;
  std::optional<DataLoader> test_rows_, validation_rows_;
  DeviceBuffer<float> test_factors_, validation_factors_;  ///< Those of the sets' baselines.
  DeviceBuffer<std::int32_t> choices_;                     ///< [teams, batch]
  DeviceBuffer<double> batch_sums_;  ///< [batches, the models' totals and the disagreements]
  DeviceBuffer<Overlap> overlaps_;   ///< [models, classes]. As counts, they add up alike in any order.
};

}  // namespace codistill
