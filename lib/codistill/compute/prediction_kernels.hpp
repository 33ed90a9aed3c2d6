#pragma once

#include "codistill/core/device_memory.hpp"

// From a model's outputs to its predictions, and from those of several models to an ensemble's.
namespace codistill {

/// logs = log softmax(logits / temperature), both [rows, width].
void log_softmax(ConstFloats logits, Index width, float temperature, Floats logs);

/// The logarithm of the mean of the exponentials of `count` arrays that lie one after another in `logs`.
void log_mean_exp(ConstFloats logs, int count, Floats out, Floats scratch);

/// The mean of `count` arrays that lie one after another in `values`.
void mean_of(ConstFloats values, int count, Floats out);

}  // namespace codistill
