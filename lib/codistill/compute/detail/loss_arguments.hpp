#pragma once

#include "codistill/compute/detail/element_losses.hpp"
#include "codistill/compute/detail/softmax.hpp"

// What the kernels of all training losses share. A loss of one row computes its value when it is made, and
// its scaled gradient column by column. All pointers in it are to that row.
namespace codistill::detail {

struct NoLoss {
  KOKKOS_FORCEINLINE_FUNCTION static double value() { return 0; }
  KOKKOS_FORCEINLINE_FUNCTION static float gradient(Index /*c*/) { return 0; }
};

/// The mean of a Function over a row's columns. Those whose label is NaN add nothing.
template <class Function>
class MeanOverColumns {
 public:
  /// `labels` may be the targets. `positive_weights` may be null.
  KOKKOS_FORCEINLINE_FUNCTION MeanOverColumns(const Row& row, const float* outputs, const float* targets,
                                              const float* labels, Index width, float scale,
                                              float smoothing = 0, const float* positive_weights = nullptr)
      : outputs_(outputs),
        targets_(targets),
        labels_(labels),
        weights_(positive_weights != nullptr ? positive_weights : targets),
        has_weights_(positive_weights != nullptr),
        smoothing_(smoothing),
        scale_(scale * (1 / static_cast<float>(width))) {
    value_ = row.sum([&](Index c) {
      const float loss = Function::value(outputs_[c], target(c), positive(c));
      return counts(labels_[c]) ? loss : 0.0F;
    }) / static_cast<double>(width);
  }

  KOKKOS_FORCEINLINE_FUNCTION double value() const { return value_; }
  KOKKOS_FORCEINLINE_FUNCTION float gradient(Index c) const {
    const float slope = Function::slope(outputs_[c], target(c), positive(c));
    return counts(labels_[c]) ? scale_ * slope : 0.0F;
  }

 private:
  KOKKOS_FORCEINLINE_FUNCTION float target(Index c) const {
    return targets_[c] * (1 - smoothing_) + smoothing_ / 2;
  }
  KOKKOS_FORCEINLINE_FUNCTION float positive(Index c) const {
    const float weight = weights_[c];  // Read in any case, so that the loop has no branch.
    return has_weights_ ? weight : 1.0F;
  }

  const float *outputs_, *targets_, *labels_, *weights_;
  bool has_weights_;
  float smoothing_, scale_;
  double value_;
};

struct LossArguments {
  LossArguments(const LossSpec& loss, const Batch& batch, const LossBuffers& buffers, LossScales of_gradients,
                Index step_number)
      : spec(loss),
        width(buffers.width),
        outputs(buffers.outputs.data()),
        classes(batch.classes.data()),
        targets(batch.targets.data()),
        weights(batch.weights.empty() ? nullptr : batch.weights.data()),
        class_weights(batch.class_weights.empty() ? nullptr : batch.class_weights.data()),
        teachers(buffers.teachers),
        sums(buffers.sums.data()),
        positions(batch.positions),
        has_unlabelled(batch.has_unlabelled),
        first_row(buffers.rows.first),
        scales(of_gradients),
        step(step_number) {}

  KOKKOS_FORCEINLINE_FUNCTION float* peer_row(const Row& row, int peer) const {
    return teachers.of(peer) + row.index() * width;
  }

  KOKKOS_FORCEINLINE_FUNCTION const float* mean_outputs(const Row& row) const {
    float* mean = peer_row(row, 0);
    for (int peer = 0; peer < teachers.count(); ++peer) {
      const float* z = peer_row(row, peer);
      const float divisor = teachers.divisor_of(peer);
      row.for_each([&](Index c) { mean[c] = (peer > 0 ? mean[c] : 0) + z[c] / divisor; });
    }
    return mean;
  }

  KOKKOS_FORCEINLINE_FUNCTION bool is_labelled(const Row& row) const {
    return !has_unlabelled || (first_row + row.index()) / positions % 2 == 0;
  }

  /// An unlabelled row borrows the label of the row before it, and gives it no weight.
  KOKKOS_FORCEINLINE_FUNCTION Index label_of(const Row& row) const {
    const Index r = first_row + row.index();
    return has_unlabelled ? r / (2 * positions) * positions + r % positions : r;
  }

  KOKKOS_FORCEINLINE_FUNCTION double weight_of(const Row& row) const {
    if (!is_labelled(row) || spec.only_distils) return 0;
    return weights != nullptr ? weights[label_of(row) / positions] : 1;
  }
  KOKKOS_FORCEINLINE_FUNCTION float task_scale(const Row& row) const {
    return static_cast<float>(scales.task * weight_of(row));
  }
  KOKKOS_FORCEINLINE_FUNCTION float distillation_scale(const Row& row) const {
    return (is_labelled(row) ? scales.labelled : scales.unlabelled) * spec.distill_weight /
           (has_unlabelled ? 2.0F : 1.0F);
  }

  template <class SupervisedLoss, class DistillationLoss>
  KOKKOS_FORCEINLINE_FUNCTION void finish(const Row& row, const SupervisedLoss& task,
                                          const DistillationLoss& distillation, Index distilled = 0) const {
    // This comes first, since its barrier lets every thread read the label's logit before it is overwritten.
    row.once([&] {
      RowLoss& sum = sums[first_row + row.index()];
      if (is_labelled(row)) sum.task += weight_of(row) * task.value();
      sum.distillation += distillation.value();
      // Not the distillation loss, which would put a peer's failure down to this team.
      const bool finite = task.value() * 0 == 0;
      if (!finite && sum.steps_until_non_finite == 0) sum.steps_until_non_finite = step + 1;
    });
    float* z = outputs + row.index() * width;
    row.for_each([&](Index c) {
      const float of_teachers = distillation.gradient(c);
      z[c] = task.gradient(c) + (c < distilled ? of_teachers : 0);
    });
  }

  LossSpec spec;
  Index width;
  float* outputs;
  const std::int32_t* classes;
  const float* targets;
  const float* weights;
  const float* class_weights;
  TeacherOutputs teachers;
  RowLoss* sums;
  Index positions;
  bool has_unlabelled;
  Index first_row;
  LossScales scales;
  Index step;
};

/// For a batch that has a target for each output.
void launch_element_loss(const LossArguments& arguments, Index rows);

}  // namespace codistill::detail
