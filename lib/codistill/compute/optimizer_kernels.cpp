#include "codistill/compute/optimizer_kernels.hpp"

#include <cmath>

#include "codistill/compute/detail/loops.hpp"

namespace codistill {
namespace {

/// Adam's running moments, which LAMB shares.
class Moments {
 public:
  Moments(UpdateSlice slice, UpdateRule rule, float epsilon)
      : first_(slice.exp_avg.data()),
        second_(slice.exp_avg_sq.data()),
        first_rate_(static_cast<float>(1 - rule.betas[0])),
        second_kept_(static_cast<float>(rule.betas[1])),
        second_rate_(static_cast<float>(1 - rule.betas[1])),
        first_correction_(static_cast<float>(1 / (1 - std::pow(rule.betas[0], rule.step + 1)))),
        second_correction_(static_cast<float>(1 / std::sqrt(1 - std::pow(rule.betas[1], rule.step + 1)))),
        epsilon_(epsilon) {}

  /// Takes in a gradient and returns the bias-corrected direction.
  KOKKOS_FORCEINLINE_FUNCTION float advance(Index i, float gradient) const {
    const float first = first_[i] + first_rate_ * (gradient - first_[i]);
    const float second = second_kept_ * second_[i] + second_rate_ * gradient * gradient;
    first_[i] = first;
    second_[i] = second;
    return first * first_correction_ / (std::sqrt(second) * second_correction_ + epsilon_);
  }

 private:
  float* first_;
  float* second_;
  float first_rate_, second_kept_, second_rate_;
  float first_correction_;
  float second_correction_;
  float epsilon_;
};

/// weight[i] = updated(i, weight[i]), and the same for the working copy.
template <bool HasWorkingCopy, class Update>
struct UpdateKernel {
  KOKKOS_FORCEINLINE_FUNCTION void operator()(Index i) const {
    const float value = updated(i, weight[i]);
    weight[i] = value;
    if constexpr (HasWorkingCopy) working_copy[i] = value;
  }

  Update updated;
  float* weight;
  BFloat16* working_copy;
};

template <class Update>
void update_weights(const char* label, UpdateSlice slice, const Update& updated) {
  float* weight = slice.weights.data();
  if (slice.working_copy.empty())
    return detail::for_each(label, slice.weights.size(),
                            UpdateKernel<false, Update>{updated, weight, nullptr});
  detail::for_each(label, slice.weights.size(),
                   UpdateKernel<true, Update>{updated, weight, slice.working_copy.data()});
}

template <class T>
void write_muon_direction(UpdateSlice slice, T* direction) {
  constexpr float kMomentum = 0.95F;
  const float* gradient = slice.gradients.data();
  float* momentum = slice.exp_avg.data();
  detail::for_each(
      "muon direction", slice.weights.size(), KOKKOS_LAMBDA(Index i) {
        const float average = momentum[i] + (1 - kMomentum) * (gradient[i] - momentum[i]);
        momentum[i] = average;
        direction[i] = gradient[i] + kMomentum * (average - gradient[i]);
      });
}

template <class T>
void step_along(UpdateSlice slice, float shrink, float length, const T* direction) {
  update_weights(
      "muon", slice, KOKKOS_LAMBDA(Index i, float old) { return old * shrink - length * direction[i]; });
}

}  // namespace

void clip_gradients(Floats gradients, DeviceSpan<const double> squared_norm, double limit) {
  float* gradient = gradients.data();
  const double* squared = squared_norm.data();
  detail::for_each(
      "clip", gradients.size(), KOKKOS_LAMBDA(Index i) {
        const auto factor = static_cast<float>(limit / (std::sqrt(*squared) + 1e-6));
        gradient[i] *= factor > 1 ? 1 : factor;
      });
}

void sgd_update(UpdateSlice slice, UpdateRule rule, double momentum, bool nesterov) {
  const float* gradient = slice.gradients.data();
  float* velocity = slice.exp_avg.data();
  const auto lr = static_cast<float>(rule.lr);
  const auto decay = static_cast<float>(rule.weight_decay);
  const auto beta = static_cast<float>(momentum);
  if (slice.exp_avg.empty()) {
    update_weights(
        "sgd", slice, KOKKOS_LAMBDA(Index i, float old) { return old - lr * (gradient[i] + decay * old); });
  } else {
    update_weights(
        "sgd with momentum", slice, KOKKOS_LAMBDA(Index i, float old) {
          const float decayed = gradient[i] + decay * old;
          velocity[i] = beta * velocity[i] + decayed;
          return old - lr * (nesterov ? decayed + beta * velocity[i] : velocity[i]);
        });
  }
}

void adam_update(UpdateSlice slice, UpdateRule rule, bool decoupled) {
  const float* gradient = slice.gradients.data();
  const Moments moments(slice, rule, 1e-8F);
  const auto lr = static_cast<float>(rule.lr);
  const auto decay = static_cast<float>(decoupled ? 0 : rule.weight_decay);
  const auto shrink = static_cast<float>(decoupled ? 1 - rule.lr * rule.weight_decay : 1);
  update_weights(
      "adam", slice, KOKKOS_LAMBDA(Index i, float old) {
        return old * shrink - lr * moments.advance(i, gradient[i] + decay * old);
      });
}

void muon_direction(UpdateSlice slice, TypedSpan direction) {
  direction.data().visit([&](auto* typed) { write_muon_direction(slice, typed); });
}

void muon_update(UpdateSlice slice, UpdateRule rule, double scale, ConstTypedSpan direction) {
  direction.data().visit([&](const auto* typed) {
    step_along(slice, static_cast<float>(1 - rule.lr * rule.weight_decay),
               static_cast<float>(rule.lr * scale), typed);
  });
}

void lamb_direction(UpdateSlice slice, UpdateRule rule) {
  const float* weight = slice.weights.data();
  float* gradient = slice.gradients.data();
  const Moments moments(slice, rule, 1e-6F);
  const auto decay = static_cast<float>(rule.weight_decay);
  detail::for_each(
      "lamb direction", slice.weights.size(),
      KOKKOS_LAMBDA(Index i) { gradient[i] = moments.advance(i, gradient[i]) + decay * weight[i]; });
}

void lamb_update(UpdateSlice slice, UpdateRule rule, DeviceSpan<const double> squared_norms) {
  const float* direction = slice.gradients.data();
  const double* squared = squared_norms.data();
  const double lr = rule.lr;
  update_weights(
      "lamb", slice, KOKKOS_LAMBDA(Index i, float old) {
        const double ratio = std::sqrt(squared[0] / squared[1]);
        const double trust = squared[0] * squared[1] > 0 ? ratio : 1;
        return old - static_cast<float>(lr * trust) * direction[i];
      });
}

}  // namespace codistill
