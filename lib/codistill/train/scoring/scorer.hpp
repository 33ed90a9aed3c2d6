#pragma once

#include <optional>
#include <vector>

#include "codistill/compute/metric_kernels.hpp"
#include "codistill/report/records.hpp"
#include "codistill/train/loading/scored_rows.hpp"
#include "codistill/train/plan.hpp"

namespace codistill {

/// Scores as one array of doubles, which is how they travel between ranks.
class ScoreSheet {
 public:
  ScoreSheet(const Context& context, const TrainingData& data);

  std::vector<double> blank() const { return std::vector<double>(2 * columns()); }
  Scores read(const std::vector<double>& sheet) const;

  /// For each set: loss and accuracy of each team and of the ensemble, then the disagreement.
  Index columns() const { return 2 * (teams_ + 1) + 1; }

 private:
  Index teams_;
  bool classifies_;
  bool has_test_;
  bool has_validation_;
};

/// Runs models over the test and validation rows. The ranks of a group take turns with blocks of rows, and
/// the blocks' sums are added in order, so the results are the same bits for any group.
class Scorer {
 public:
  /// `partners` connects ranks that hold one team's weights each. Without it, every rank holds them all.
  Scorer(const Context& context, const TrainingData& data, Model& model, Group sharers,
         std::optional<Group> partners);

  /// Takes each team's weights, or nothing for the teams that a partner holds. Returns a ScoreSheet's array.
  std::vector<double> score(const std::vector<ConstFloats>& weights);

 private:
  void score_set(ScoredRows& rows, const std::vector<ConstFloats>& weights, bool with_ensemble,
                 std::span<double> means);
  void judge(const Batch& batch, ConstFloats answers, DeviceSpan<std::int32_t> choices, Doubles sums) const;
  void score_block(const Batch& batch, const std::vector<ConstFloats>& weights, bool with_ensemble,
                   Doubles sums);

  const TrainingData& data_;
  Model& model_;
  Pulse& pulse_;
  ScoreSheet sheet_;
  Group sharers_;
  std::optional<Group> partners_;
  int teams_;
  BatchRoom room_;
  ScoredRows test_rows_, validation_rows_;
  DeviceBuffer<float> answers_, outputs_,
      scratch_;  ///< Answers are log-probabilities, or a regression's outputs.
  DeviceBuffer<std::int32_t> choices_;
  DeviceBuffer<double> block_sums_;
};

}  // namespace codistill
