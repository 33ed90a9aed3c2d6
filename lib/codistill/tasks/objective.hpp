#pragma once

#include <optional>

#include "codistill/compute/head_loss.hpp"
#include "codistill/data/dataset.hpp"
#include "codistill/tasks/own_loss.hpp"

namespace codistill {

/// Sums over rows, not means.
struct LossSums {
  double task = 0;
  double distillation = 0;
  std::optional<Index> first_non_finite_step;
};

/// Some outputs of a micro-batch, and those of the models that they are distilled from.
struct OutputChunk {
  Range rows;
  Floats outputs;
  TeacherOutputs teachers = {};
  Index grain = 0;  ///< With --reproducible, each grain's losses are summed apart.
};

/// The training loss: the task's, plus the distillation loss. Its values add up on the device until asked
/// for.
class Objective {
 public:
  /// Here a row is what has a loss over `width` outputs: a sample, or each position of a text.
  Objective(LossSpec spec, Index width, Index max_rows, Index grains = 1,
            std::unique_ptr<OwnLossNetwork> own = {});

  /// Overwrites the outputs with the gradient of the mean loss over the labels of the team's batch, of which
  /// this one is a part.
  void differentiate(const OutputChunk& chunk, const Batch& batch, const LabelCount& of_team, Index step);

  /// Whether the next overload applies to a batch that has nothing to distil.
  bool takes_head_logits(const Batch& batch) const;
  void differentiate(const HeadLogits& logits, Index grain, const Batch& batch, const LabelCount& of_team,
                     Index step);

  /// The losses since the last call. `complete` gets each grain's sums first, and may all-reduce them.
  LossSums take_sums(const std::function<void(std::span<double>)>& complete = {});

 private:
  LossSpec spec_;
  Index width_;
  Index max_rows_, grains_;
  std::unique_ptr<OwnLossNetwork> own_;
  DeviceBuffer<RowLoss> row_sums_;  ///< [grains, rows of a grain]
};

}  // namespace codistill
