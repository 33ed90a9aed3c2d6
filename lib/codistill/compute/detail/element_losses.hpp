#pragma once

#include "codistill/compute/detail/math.hpp"
#include "codistill/compute/loss_kernels.hpp"

// The losses of one output z and its target t, with their derivatives by z. Only binary cross-entropy has a
// use for the weight of positive labels.
namespace codistill::detail {

/// A target that does not count is NaN.
KOKKOS_FORCEINLINE_FUNCTION bool counts(float target) { return (to_bits(target) & 0x7FFFFFFF) <= 0x7F800000; }

KOKKOS_FORCEINLINE_FUNCTION float log_sigmoid(float x) {
  return (x < 0 ? x : 0) - logarithm(1 + exponential(-std::fabs(x)));
}

struct SquaredDifference {
  KOKKOS_FORCEINLINE_FUNCTION static float value(float z, float t, float /*positive*/) {
    return (z - t) * (z - t);
  }
  KOKKOS_FORCEINLINE_FUNCTION static float slope(float z, float t, float /*positive*/) { return 2 * (z - t); }
};

struct AbsoluteDifference {
  KOKKOS_FORCEINLINE_FUNCTION static float value(float z, float t, float /*positive*/) {
    return std::fabs(z - t);
  }
  KOKKOS_FORCEINLINE_FUNCTION static float slope(float z, float t, float /*positive*/) {
    return z > t ? 1.0F : z < t ? -1.0F : 0.0F;
  }
};

/// With δ = 1.
struct Huber {
  KOKKOS_FORCEINLINE_FUNCTION static float value(float z, float t, float /*positive*/) {
    const float size = std::fabs(z - t);
    return size < 1 ? size * size / 2 : size - 0.5F;
  }
  KOKKOS_FORCEINLINE_FUNCTION static float slope(float z, float t, float /*positive*/) {
    return z - t > 1 ? 1 : z - t < -1 ? -1 : z - t;
  }
};

/// PyTorch's BCEWithLogitsLoss, with `positive` as its pos_weight.
struct BinaryCrossEntropy {
  KOKKOS_FORCEINLINE_FUNCTION static float value(float z, float t, float positive) {
    return (1 - t) * z - (1 + (positive - 1) * t) * log_sigmoid(z);
  }
  KOKKOS_FORCEINLINE_FUNCTION static float slope(float z, float t, float positive) {
    return (1 - t) * sigmoid(z) - positive * t * sigmoid(-z);
  }
};

/// visit(one of the structs above)
template <class Visit>
void visit_element_loss(TaskLoss loss, const Visit& visit) {
  if (loss == TaskLoss::l1) return visit(AbsoluteDifference());
  if (loss == TaskLoss::huber) return visit(Huber());
  loss == TaskLoss::bce ? visit(BinaryCrossEntropy()) : visit(SquaredDifference());
}

}  // namespace codistill::detail
