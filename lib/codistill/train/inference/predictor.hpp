#pragma once

#include <memory>

#include "codistill/data/normalization.hpp"
#include "codistill/model/model.hpp"
#include "codistill/train/inference/saved_model.hpp"

namespace codistill {

/// What a model says about some rows, on the host.
struct Answers {
  Range rows;
  std::vector<float> values;  ///< For each row, the log-probabilities, or a regression's outputs.
  std::vector<std::int32_t> choices;

  // Only where the rows have labels.
  std::vector<std::int32_t> classes;
  std::vector<float> targets;
  std::vector<double> block_losses;  ///< The sum over each block.
};

/// Runs one team's model, or the ensemble, in the blocks and with the kernels of training's scoring. So a
/// row's answer does not depend on which rank gives it.
class Predictor {
 public:
  Predictor(const SavedModel& saved, bool classifies, Index most_rows, Pulse& pulse);

  /// The rows start at a multiple of kScoringRows.
  Answers answer(Range rows, const Batch& batch);

 private:
  void answer_block(const Batch& block, Floats values);

  bool classifies_;
  Pulse& pulse_;
  std::unique_ptr<Model> model_;
  std::vector<DeviceBuffer<float>> weights_;
  DeviceBuffer<float> of_teams_, outputs_, scratch_, values_;
  DeviceBuffer<std::int32_t> choices_;
  DeviceBuffer<double> losses_;
};

}  // namespace codistill
