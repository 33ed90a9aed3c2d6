#pragma once

#include <optional>

#include "codistill/compute/batch.hpp"
#include "codistill/compute/loss_kernels.hpp"
#include "codistill/compute/metric_kernels.hpp"

namespace codistill {

enum class DistillLoss { cross_entropy, kl, mse };

struct ObjectiveSpec {
  float label_smoothing = 0;
  DistillLoss distill_loss = DistillLoss::cross_entropy;
  float distill_weight = 1;
  float temperature = 1;
  Index grains = 1;  ///< Of a team's batch. Each has running sums of its own.
};

/// Sums over rows, not means.
struct LossSums {
  double task = 0;
  double distillation = 0;
  std::optional<Index> first_non_finite_step;
};

/// The training loss: the task's, plus the pull towards the peers. Its values add up on the device until
/// asked for.
class Objective {
 public:
  Objective(ObjectiveSpec spec, Index width, Index most_rows, int peers);

  /// The derivative by `outputs` of the mean loss over `team_rows` rows, of which the batch is a part.
  /// `peer_outputs` holds each peer's outputs for the batch, one after another, or nothing.
  ConstFloats differentiate(ConstFloats outputs, const Batch& batch, ConstFloats peer_outputs,
                            Index team_rows, Index step);

  /// What has added up since the last call. `complete` gets the grains' sums first, and may add other ranks'.
  LossSums take_sums(const std::function<void(std::span<double>)>& complete = {});

 private:
  void count_losses(ConstFloats terms, const Batch& batch, Index step, Index first_total);
  void add_distillation(ConstFloats outputs, ConstFloats peer_outputs, LossOutput out);

  ObjectiveSpec spec_;
  Index width_;
  int peers_;
  DeviceBuffer<float> gradient_, terms_, log_p_, log_q_, peer_logs_, scratch_;
  DeviceBuffer<LossTotal> totals_;  ///< Each grain's of the task, then each's of distillation.
};

}  // namespace codistill
