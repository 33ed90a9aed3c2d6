#pragma once

#include "codistill/compute/batch.hpp"

namespace codistill {

enum class TaskLoss { cross_entropy, bce, mse, l1, huber };
enum class DistillLoss { cross_entropy, kl, mse };

struct LossSpec {
  TaskLoss task_loss = TaskLoss::cross_entropy;
  float label_smoothing = 0;
  DistillLoss distill_loss = DistillLoss::cross_entropy;
  float distill_weight = 1;
  float temperature = 1;
  bool only_distils = false;  ///< The task has a loss of the user's own, which is added later.
};

/// The running sums of the rows that have been at one index in a batch. Since each index has its own, a step
/// needs no reduction over its rows.
struct RowLoss {
  double task;
  double distillation;
  Index steps_until_non_finite;  ///< The first step with an infinite or NaN loss, plus one; 0 if none.
};

/// The outputs of the models of --teacher. A teacher may be an ensemble of several.
struct FrozenOutputs {
  int models = 0;
  int teachers = 0;
  float* blocks = nullptr;
  const float* ensemble_sizes = nullptr;  ///< [models], on the device.
};

/// The outputs for a batch of each model that is distilled from, in blocks of one size: first the other
/// teams', and then the frozen ones'. The loss overwrites the first.
struct TeacherOutputs {
  int peers = 0;
  float* blocks = nullptr;
  Index stride = 0;
  /// A block that holds the student's outputs. The peer of that number has the block after the others'.
  int own_block = -1;
  FrozenOutputs frozen = {};
  Index columns = 0;  ///< Unless it is 0, only so many of each row are distilled: a teacher has no more.

  /// 0 while there is nothing to distil.
  constexpr int count() const { return peers + frozen.models; }
  constexpr float* of(int model) const {
    return model >= peers ? frozen.blocks + (model - peers) * stride
                          : blocks + (model == own_block ? peers : model) * stride;
  }
  /// Every peer and teacher has the same share of the mean, and an ensemble divides its share. Only for
  /// kernels.
  constexpr float divisor_of(int model) const {
    return static_cast<float>(peers + frozen.teachers) *
           (model >= peers ? frozen.ensemble_sizes[model - peers] : 1);
  }
};

/// Here a row is what has one loss: a sample, or a position in one.
struct LossBuffers {
  Index width;
  Range rows;      ///< Those of the batch that the outputs are for.
  Floats outputs;  ///< [rows, width]
  TeacherOutputs teachers;
  DeviceSpan<RowLoss> sums;  ///< For all rows of the batch.
};

/// What the gradients of a row's losses are multiplied by.
struct LossScales {
  LossScales(float of_all)  // NOLINT(google-explicit-constructor)
      : task(of_all), labelled(of_all), unlabelled(of_all) {}

  double task;
  float labelled, unlabelled;  ///< Of the distillation loss.
};

/// One launch that adds each row's losses to its sums, and overwrites the outputs with the scaled gradient of
/// the task's loss plus the weighted distillation loss.
///
/// The task's loss is the cross-entropy with the batch's classes, or a mean over the row's targets. With p =
/// softmax(outputs / T) and q the mean of the peers' such probabilities, the distillation loss is -T² Σ q log
/// p, or T² Σ p log(p / q), or the mean squared error from the peers' mean outputs. Beside binary
/// cross-entropy, each output has a sigmoid in place of that softmax.
///
/// A label that does not count has neither loss. Where half of the rows are unlabelled, they have no task
/// loss, and all distillation gradients are halved. The batch's weights apply to the task's loss alone.
void loss_and_gradient(const LossSpec& spec, const Batch& batch, const LossBuffers& buffers,
                       LossScales scales, Index step);

}  // namespace codistill
