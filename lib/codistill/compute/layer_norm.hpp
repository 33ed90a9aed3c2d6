#pragma once

#include "codistill/core/device_memory.hpp"

namespace codistill {

/// Layer norm along the rows of x [rows, width].
struct LayerNormInputs {
  ConstFloats x;
  ConstFloats weight, bias;  ///< [width]
  Floats moments;            ///< [rows, 2]: the mean, and 1 / the std. Only a backward pass needs them.
};

void layer_norm_forward(const LayerNormInputs& p, double epsilon, Floats y);

void layer_norm_input_gradient(const LayerNormInputs& p, ConstFloats grad_y, Floats grad_x, bool accumulate);

/// Summed grain by grain unless `grain_rows` is 0. The bias's gradient is the sum of grad_y's rows.
void layer_norm_weight_gradient(const LayerNormInputs& p, ConstFloats grad_y, Floats grad_weight,
                                bool accumulate, Index grain_rows);

}  // namespace codistill
