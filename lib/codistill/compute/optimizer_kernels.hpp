#pragma once

#include <array>

#include "codistill/core/device_memory.hpp"
#include "codistill/core/tensor.hpp"

// Each update is one pass over a slice of the flat buffers.
namespace codistill {

struct UpdateSlice {
  Floats weights;
  Floats gradients;
  Floats exp_avg;                          ///< SGD's momentum; empty without one.
  Floats exp_avg_sq;                       ///< Empty for SGD.
  DeviceSpan<BFloat16> working_copy = {};  ///< Unless it is empty, it gets the new weights too.
};

struct UpdateRule {
  double lr;
  double weight_decay;
  Index step;  ///< Counted from 0.
  std::array<double, 2> betas{0.9, 0.999};
};

/// Scales the gradients down to a norm of `limit`, given the square of their norm over all slices.
void clip_gradients(Floats gradients, DeviceSpan<const double> squared_norm, double limit);

void sgd_update(UpdateSlice slice, UpdateRule rule, double momentum, bool nesterov);

/// `decoupled` makes it AdamW.
void adam_update(UpdateSlice slice, UpdateRule rule, bool decoupled);

/// Advances the momentum in exp_avg, and writes Nesterov's direction.
void muon_direction(UpdateSlice slice, TypedSpan direction);

/// Takes a step of lr · scale along the orthogonalised direction, with decoupled weight decay.
void muon_update(UpdateSlice slice, UpdateRule rule, double scale, ConstTypedSpan direction);

/// Replaces the gradients by LAMB's direction.
void lamb_direction(UpdateSlice slice, UpdateRule rule);

/// Takes the step, given the squared norms of the tensor's weights and of its direction, in this order.
void lamb_update(UpdateSlice slice, UpdateRule rule, DeviceSpan<const double> squared_norms);

}  // namespace codistill
