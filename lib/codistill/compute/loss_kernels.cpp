#include "codistill/compute/loss_kernels.hpp"

#include "codistill/compute/detail/loss_arguments.hpp"

// The training losses over classes.
namespace codistill {
namespace {

using detail::exponential;
using detail::logarithm;
using detail::LossArguments;
using detail::NoLoss;
using detail::Row;
using detail::Softmax;
using SquaredError = detail::MeanOverColumns<detail::SquaredDifference>;

class CrossEntropy {
 public:
  KOKKOS_FORCEINLINE_FUNCTION CrossEntropy(const Row& row, const Softmax& p, Index width, std::int32_t label,
                                           float smoothing, float scale)
      : p_(p),
        label_(label),
        spread_(smoothing / static_cast<float>(width)),
        scale_(scale),
        at_label_(scale * (1 - smoothing)),
        value_(-(1 - smoothing) * p.log_probability(label)) {
    if (smoothing > 0) value_ -= spread_ * row.sum([&](Index c) { return p.log_probability(c); });
  }

  KOKKOS_FORCEINLINE_FUNCTION double value() const { return value_; }
  KOKKOS_FORCEINLINE_FUNCTION const Softmax& softmax() const { return p_; }
  KOKKOS_FORCEINLINE_FUNCTION float gradient(Index c) const {
    return scale_ * (p_.probability(c) - spread_) - (static_cast<std::int32_t>(c) == label_ ? at_label_ : 0);
  }

 private:
  Softmax p_;
  std::int32_t label_;
  float spread_, scale_, at_label_;
  double value_;
};

/// As in PyTorch, what label smoothing spreads over the classes has those classes' weights.
class WeightedCrossEntropy {
 public:
  KOKKOS_FORCEINLINE_FUNCTION WeightedCrossEntropy(const Row& row, const Softmax& p, Index width,
                                                   std::int32_t label, float smoothing, float scale,
                                                   const float* weights)
      : p_(p),
        weights_(weights),
        label_(label),
        spread_(smoothing / static_cast<float>(width)),
        at_label_((1 - smoothing) * weights[label]),
        scale_(scale),
        total_(at_label_),
        value_(-at_label_ * p.log_probability(label)) {
    if (smoothing == 0) return;
    total_ += spread_ * static_cast<float>(row.sum([&](Index c) { return weights[c]; }));
    value_ -= spread_ * row.sum([&](Index c) { return weights[c] * p.log_probability(c); });
  }

  KOKKOS_FORCEINLINE_FUNCTION double value() const { return value_; }
  KOKKOS_FORCEINLINE_FUNCTION const Softmax& softmax() const { return p_; }
  KOKKOS_FORCEINLINE_FUNCTION float gradient(Index c) const {
    return scale_ * (total_ * p_.probability(c) - spread_ * weights_[c] -
                     (static_cast<std::int32_t>(c) == label_ ? at_label_ : 0));
  }

 private:
  Softmax p_;
  const float* weights_;
  std::int32_t label_;
  float spread_, at_label_, scale_, total_;
  double value_;
};

class SoftCrossEntropy {
 public:
  KOKKOS_FORCEINLINE_FUNCTION SoftCrossEntropy(const Row& row, const Softmax& p, const float* log_q,
                                               float temperature, float scale)
      : p_(p),
        log_q_(log_q),
        scale_(scale * temperature),
        value_(-temperature * temperature *
               row.sum([&](Index c) { return exponential(log_q[c]) * p.log_probability(c); })) {}

  KOKKOS_FORCEINLINE_FUNCTION double value() const { return value_; }
  KOKKOS_FORCEINLINE_FUNCTION float gradient(Index c) const {
    return scale_ * (p_.probability(c) - exponential(log_q_[c]));
  }

 private:
  Softmax p_;
  const float* log_q_;
  float scale_;
  double value_;
};

class KlDivergence {
 public:
  KOKKOS_FORCEINLINE_FUNCTION KlDivergence(const Row& row, const Softmax& p, const float* log_q,
                                           float temperature, float scale)
      : p_(p), log_q_(log_q), scale_(scale * temperature) {
    const double divergence = row.sum([&](Index c) { return p.probability(c) * log_ratio(c); });
    divergence_ = static_cast<float>(divergence);
    value_ = temperature * temperature * divergence;
  }

  KOKKOS_FORCEINLINE_FUNCTION double value() const { return value_; }
  KOKKOS_FORCEINLINE_FUNCTION float gradient(Index c) const {
    return scale_ * p_.probability(c) * (log_ratio(c) - divergence_);
  }

 private:
  KOKKOS_FORCEINLINE_FUNCTION float log_ratio(Index c) const { return p_.log_probability(c) - log_q_[c]; }

  Softmax p_;
  const float* log_q_;
  float scale_, divergence_;
  double value_;
};

/// Each pair of losses is a kernel of its own, which then needs fewer registers.
template <class SupervisedLoss, class DistillationLoss>
struct LossKernel : LossArguments {
  KOKKOS_FORCEINLINE_FUNCTION void operator()(const Row& row) const {
    float* z = outputs + row.index() * width;
    const std::int32_t label = is_labelled(row) ? classes[label_of(row)] : 0;
    if (label == kNoTarget) {
      row.for_each([&](Index c) { z[c] = 0; });
    } else if constexpr (std::is_same_v<SupervisedLoss, WeightedCrossEntropy>) {
      distil(row, WeightedCrossEntropy(row, Softmax(row, z, 1), width, label, spec.label_smoothing,
                                       task_scale(row), class_weights));
    } else {
      distil(row, CrossEntropy(row, Softmax(row, z, 1), width, label, spec.label_smoothing, task_scale(row)));
    }
  }

  KOKKOS_FORCEINLINE_FUNCTION void distil(const Row& row, const SupervisedLoss& task) const {
    [[maybe_unused]] const float* z = outputs + row.index() * width;
    [[maybe_unused]] const float weight = distillation_scale(row);
    [[maybe_unused]] const Index columns = teachers.columns > 0 ? teachers.columns : width;
    [[maybe_unused]] const Row shared = row.first(columns);
    if constexpr (std::is_same_v<DistillationLoss, NoLoss>) {
      finish(row, task, NoLoss());
    } else if constexpr (std::is_same_v<DistillationLoss, SquaredError>) {
      finish(row, task, SquaredError(shared, z, mean_outputs(shared), z, columns, weight), columns);
    } else {
      const Softmax p =
          spec.temperature == 1 && columns == width ? task.softmax() : Softmax(shared, z, spec.temperature);
      finish(row, task, DistillationLoss(shared, p, log_mean_probabilities(shared), spec.temperature, weight),
             columns);
    }
  }

  /// In logarithms throughout, so that it stays finite where every peer's probability underflows.
  KOKKOS_FORCEINLINE_FUNCTION const float* log_mean_probabilities(const Row& row) const {
    float* log_q = peer_row(row, 0);
    const float first_log_divisor = logarithm(teachers.divisor_of(0));
    const Softmax first(row, peer_row(row, 0), spec.temperature);
    row.for_each([&](Index c) { log_q[c] = first.log_probability(c) - first_log_divisor; });
    for (int peer = 1; peer < teachers.count(); ++peer) {
      const float log_divisor = logarithm(teachers.divisor_of(peer));
      const Softmax next(row, peer_row(row, peer), spec.temperature);
      row.for_each([&](Index c) {
        const float other = next.log_probability(c) - log_divisor;
        const float larger = other > log_q[c] ? other : log_q[c];
        log_q[c] = larger + logarithm(1 + exponential(-std::fabs(other - log_q[c])));
      });
    }
    return log_q;
  }
};

template <class SupervisedLoss, class DistillationLoss>
void launch_loss(const LossArguments& arguments, Index rows) {
  detail::for_each_row("loss", rows, arguments.width,
                       LossKernel<SupervisedLoss, DistillationLoss>{arguments});
}

template <class Loss>
void launch_class_loss(const LossArguments& arguments, Index rows) {
  const DistillLoss loss = arguments.spec.distill_loss;
  if (arguments.teachers.count() == 0) return launch_loss<Loss, NoLoss>(arguments, rows);
  if (loss == DistillLoss::mse) return launch_loss<Loss, SquaredError>(arguments, rows);
  (loss == DistillLoss::kl ? launch_loss<Loss, KlDivergence> : launch_loss<Loss, SoftCrossEntropy>)(arguments,
                                                                                                    rows);
}

}  // namespace

void loss_and_gradient(const LossSpec& spec, const Batch& batch, const LossBuffers& buffers,
                       LossScales scales, Index step) {
  const LossArguments arguments(spec, batch, buffers, scales, step);
  const Index rows = buffers.rows.count;
  if (spec.task_loss != TaskLoss::cross_entropy) return detail::launch_element_loss(arguments, rows);
  if (batch.class_weights.empty()) return launch_class_loss<CrossEntropy>(arguments, rows);
  launch_class_loss<WeightedCrossEntropy>(arguments, rows);
}

}  // namespace codistill
