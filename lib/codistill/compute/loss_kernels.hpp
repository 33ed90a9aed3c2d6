#pragma once

#include <cstdint>

#include "codistill/core/device_memory.hpp"

// All matrices here are [rows, width]. Each loss adds `weight` times its derivative to `gradient`, and writes
// each element's part of the loss to `terms`. The parts of a row add up to that row's loss.
namespace codistill {

struct LossOutput {
  Floats terms;
  Floats gradient;
  float weight;
};

/// logs = log softmax(logits / temperature). `scratch` is as large as the logits.
void log_softmax(ConstFloats logits, Index width, float temperature, Floats logs, Floats scratch);

/// The logarithm of the mean of the exponentials of `count` arrays that lie one after another in `logs`.
void log_mean_exp(ConstFloats logs, int count, Floats out, Floats scratch);

/// The mean of `count` arrays that lie one after another in `values`.
void mean_of(ConstFloats values, int count, Floats out);

void cross_entropy_with_classes(ConstFloats log_p, DeviceSpan<const std::int32_t> classes, Index width,
                                float smoothing, LossOutput out);
void squared_error(ConstFloats outputs, ConstFloats targets, Index width, LossOutput out);

/// -T² Σ q log p. The derivative is by the logits that gave p.
void cross_entropy_with_peers(ConstFloats log_p, ConstFloats log_q, float temperature, LossOutput out);

/// T² Σ p log(p/q).
void divergence_from_peers(ConstFloats log_p, ConstFloats log_q, Index width, float temperature,
                           LossOutput out);

}  // namespace codistill
