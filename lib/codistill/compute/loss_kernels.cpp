#include "codistill/compute/loss_kernels.hpp"

#include "codistill/compute/detail/softmax.hpp"

namespace codistill {
namespace {

using detail::exponential;
using detail::logarithm;
using detail::Row;
using detail::Softmax;

// A loss of one row computes its value when it is made, and its scaled gradient column by column. All
// pointers here are to that row.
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

class SquaredError {
 public:
  KOKKOS_FORCEINLINE_FUNCTION SquaredError(const Row& row, const float* outputs, const float* targets,
                                           Index width, float scale)
      : outputs_(outputs), targets_(targets), scale_(2 * scale * (1 / static_cast<float>(width))) {
    value_ = row.sum([&](Index c) { return error(c) * error(c); }) / static_cast<double>(width);
  }

  KOKKOS_FORCEINLINE_FUNCTION double value() const { return value_; }
  KOKKOS_FORCEINLINE_FUNCTION float gradient(Index c) const { return scale_ * error(c); }

 private:
  KOKKOS_FORCEINLINE_FUNCTION float error(Index c) const { return outputs_[c] - targets_[c]; }

  const float* outputs_;
  const float* targets_;
  float scale_;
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

struct NoLoss {
  KOKKOS_FORCEINLINE_FUNCTION static double value() { return 0; }
  KOKKOS_FORCEINLINE_FUNCTION static float gradient(Index /*c*/) { return 0; }
};

struct LossArguments {
  KOKKOS_FORCEINLINE_FUNCTION const float* mean_outputs(const Row& row) const {
    float* mean = peer_row(row, 0);
    for (int peer = 0; peer < teachers.count(); ++peer) {
      const float* z = peer_row(row, peer);
      const float divisor = teachers.divisor_of(peer);
      row.for_each([&](Index c) { mean[c] = (peer > 0 ? mean[c] : 0) + z[c] / divisor; });
    }
    return mean;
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

  KOKKOS_FORCEINLINE_FUNCTION float* peer_row(const Row& row, int peer) const {
    return teachers.of(peer) + row.index() * width;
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
    return weights != nullptr ? weights[label_of(row) / positions] : 1;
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
  float scale;
  double task_scale;
  Index step;
};

/// Each pair of losses is a kernel of its own, which then needs fewer registers.
template <class SupervisedLoss, class DistillationLoss>
struct LossKernel : LossArguments {
  KOKKOS_FORCEINLINE_FUNCTION void operator()(const Row& row) const {
    float* z = outputs + row.index() * width;
    const Index label = label_of(row);
    const float weight = is_labelled(row) ? static_cast<float>(task_scale * weight_of(row)) : 0;
    if constexpr (std::is_same_v<SupervisedLoss, SquaredError>) {
      distil(row, SquaredError(row, z, targets + label * width, width, weight));
    } else if constexpr (std::is_same_v<SupervisedLoss, WeightedCrossEntropy>) {
      distil(row, WeightedCrossEntropy(row, Softmax(row, z, 1), width, classes[label], spec.label_smoothing,
                                       weight, class_weights));
    } else if (classes[label] == kNoTarget) {
      row.for_each([&](Index c) { z[c] = 0; });
    } else {
      distil(row, CrossEntropy(row, Softmax(row, z, 1), width, classes[label], spec.label_smoothing, weight));
    }
  }

  KOKKOS_FORCEINLINE_FUNCTION void distil(const Row& row, const SupervisedLoss& task) const {
    [[maybe_unused]] const float* z = outputs + row.index() * width;
    [[maybe_unused]] const float weight = scale * spec.distill_weight / (has_unlabelled ? 2.0F : 1.0F);
    [[maybe_unused]] const Index columns = teachers.columns > 0 ? teachers.columns : width;
    [[maybe_unused]] const Row shared = row.first(columns);
    if constexpr (std::is_same_v<DistillationLoss, NoLoss>) {
      finish(row, task, NoLoss());
    } else if constexpr (std::is_same_v<DistillationLoss, SquaredError>) {
      finish(row, task, SquaredError(shared, z, mean_outputs(shared), columns, weight), columns);
    } else {
      const Softmax p =
          spec.temperature == 1 && columns == width ? task.softmax() : Softmax(shared, z, spec.temperature);
      finish(row, task, DistillationLoss(shared, p, log_mean_probabilities(shared), spec.temperature, weight),
             columns);
    }
  }
};

template <class SupervisedLoss, class DistillationLoss>
void launch_loss(const LossArguments& arguments, Index rows) {
  detail::for_each_row("loss", rows, arguments.width,
                       LossKernel<SupervisedLoss, DistillationLoss>{arguments});
}

using Launcher = void (*)(const LossArguments&, Index);

template <class Loss>
Launcher launcher_for_classes(bool distils, DistillLoss loss) {
  if (!distils) return launch_loss<Loss, NoLoss>;
  if (loss == DistillLoss::mse) return launch_loss<Loss, SquaredError>;
  return loss == DistillLoss::kl ? launch_loss<Loss, KlDivergence> : launch_loss<Loss, SoftCrossEntropy>;
}

Launcher launcher_for(const LossSpec& spec, bool weighs_classes, bool distils) {
  if (spec.task_loss == TaskLoss::mse)
    return distils ? launch_loss<SquaredError, SquaredError> : launch_loss<SquaredError, NoLoss>;
  return (weighs_classes ? launcher_for_classes<WeightedCrossEntropy>
                         : launcher_for_classes<CrossEntropy>)(distils, spec.distill_loss);
}

}  // namespace

void loss_and_gradient(const LossSpec& spec, const Batch& batch, const LossBuffers& buffers, float scale,
                       Index step, std::optional<double> task_scale) {
  const LossArguments arguments{.spec = spec,
                                .width = buffers.width,
                                .outputs = buffers.outputs.data(),
                                .classes = batch.classes.data(),
                                .targets = batch.targets.data(),
                                .weights = batch.weights.empty() ? nullptr : batch.weights.data(),
                                .class_weights = batch.class_weights.data(),
                                .teachers = buffers.teachers,
                                .sums = buffers.sums.data(),
                                .positions = batch.positions,
                                .has_unlabelled = batch.has_unlabelled,
                                .first_row = buffers.rows.first,
                                .scale = scale,
                                .task_scale = task_scale.value_or(scale),
                                .step = step};
  launcher_for(spec, !batch.class_weights.empty(), buffers.teachers.count() > 0)(arguments,
                                                                                 buffers.rows.count);
}

}  // namespace codistill
