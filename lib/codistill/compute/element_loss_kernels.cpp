#include "codistill/compute/detail/loss_arguments.hpp"

// The training losses of a regression and of independent 0/1 labels.
namespace codistill::detail {
namespace {

// These compare a student's logit z with its teachers' t, each divided by the temperature.

struct SoftBinaryCrossEntropy {
  KOKKOS_FORCEINLINE_FUNCTION static float value(float z, float t) {
    return sigmoid(-t) * z - log_sigmoid(z);
  }
  KOKKOS_FORCEINLINE_FUNCTION static float slope(float z, float t) { return sigmoid(z) - sigmoid(t); }
};

struct BinaryKlDivergence {
  KOKKOS_FORCEINLINE_FUNCTION static float value(float z, float t) {
    return log_sigmoid(z) - log_sigmoid(t) - sigmoid(-z) * (z - t);
  }
  KOKKOS_FORCEINLINE_FUNCTION static float slope(float z, float t) {
    return sigmoid(z) * sigmoid(-z) * (z - t);
  }
};

/// Like MeanOverColumns for one of those, times the square of the temperature.
template <class Function>
class SoftenedColumns {
 public:
  KOKKOS_FORCEINLINE_FUNCTION SoftenedColumns(const Row& row, const float* outputs, const float* teachers,
                                              const float* labels, Index width, float scale,
                                              float temperature)
      : outputs_(outputs),
        teachers_(teachers),
        labels_(labels),
        inverse_(1 / temperature),
        scale_(scale * temperature / static_cast<float>(width)) {
    value_ = temperature * temperature / static_cast<double>(width) * row.sum([&](Index c) {
      const float loss = Function::value(outputs_[c] * inverse_, teachers_[c]);
      return counts(labels_[c]) ? loss : 0.0F;
    });
  }

  KOKKOS_FORCEINLINE_FUNCTION double value() const { return value_; }
  KOKKOS_FORCEINLINE_FUNCTION float gradient(Index c) const {
    const float slope = Function::slope(outputs_[c] * inverse_, teachers_[c]);
    return counts(labels_[c]) ? scale_ * slope : 0.0F;
  }

 private:
  const float *outputs_, *teachers_, *labels_;
  float inverse_, scale_;
  double value_;
};

template <class Function, class Distillation>
struct ElementLossKernel : LossArguments {
  KOKKOS_FORCEINLINE_FUNCTION void operator()(const Row& row) const {
    const float *z = outputs + row.index() * width, *own = targets + label_of(row) * width;
    const MeanOverColumns<Function> task(row, z, own, own, width, task_scale(row), spec.label_smoothing,
                                         class_weights);
    // All columns of an unlabelled row are distilled.
    [[maybe_unused]] const float* labels = is_labelled(row) ? own : z;
    if constexpr (std::is_same_v<Distillation, NoLoss>) {
      finish(row, task, NoLoss());
    } else if constexpr (std::is_same_v<Distillation, SquaredDifference>) {
      const float* mean = mean_outputs(row);
      finish(row, task,
             MeanOverColumns<SquaredDifference>(row, z, mean, labels, width, distillation_scale(row)), width);
    } else {
      const float* mean = logits_of_mean_probabilities(row);
      finish(row, task,
             SoftenedColumns<Distillation>(row, z, mean, labels, width, distillation_scale(row),
                                           spec.temperature),
             width);
    }
  }

  KOKKOS_FORCEINLINE_FUNCTION const float* logits_of_mean_probabilities(const Row& row) const {
    float* mean = peer_row(row, 0);
    row.for_each([&](Index c) {
      float yes = 0, no = 0;
      for (int peer = 0; peer < teachers.count(); ++peer) {
        const float logit = peer_row(row, peer)[c] / spec.temperature;
        yes += sigmoid(logit < -60 ? -60 : logit) / teachers.divisor_of(peer);
        no += sigmoid(logit > 60 ? -60 : -logit) / teachers.divisor_of(peer);
      }
      mean[c] = logarithm(yes) - logarithm(no);
    });
    return mean;
  }
};

template <class Function, class Distillation>
void launch_pair(const LossArguments& arguments, Index rows) {
  for_each_row("loss", rows, arguments.width, ElementLossKernel<Function, Distillation>{arguments});
}

}  // namespace

void launch_element_loss(const LossArguments& arguments, Index rows) {
  const bool distils = arguments.teachers.count() > 0;
  const DistillLoss distillation = arguments.spec.distill_loss;
  if (distils && distillation == DistillLoss::kl)
    return launch_pair<BinaryCrossEntropy, BinaryKlDivergence>(arguments, rows);
  if (distils && distillation == DistillLoss::cross_entropy)
    return launch_pair<BinaryCrossEntropy, SoftBinaryCrossEntropy>(arguments, rows);
  visit_element_loss(arguments.spec.task_loss, [&]<class Function>(Function) {
    (distils ? launch_pair<Function, SquaredDifference> : launch_pair<Function, NoLoss>)(arguments, rows);
  });
}

}  // namespace codistill::detail
