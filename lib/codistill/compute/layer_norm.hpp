#pragma once

#include "codistill/core/tensor.hpp"

namespace codistill {

/// Layer norm along the rows of x [rows, width]. x and y may differ in their dtypes.
struct LayerNormInputs {
  ConstTypedSpan x;
  ConstFloats weight, bias;  ///< [width]
  Floats moments;            ///< [rows, 2]: the mean, and 1 / the std. Only a backward pass needs them.
};

void layer_norm_forward(const LayerNormInputs& p, double epsilon, TypedSpan y);

void layer_norm_input_gradient(const LayerNormInputs& p, ConstTypedSpan grad_y, TypedSpan grad_x,
                               bool accumulate);

///  The bias's gradient is the sum of grad_y's rows.
void layer_norm_weight_gradient(const LayerNormInputs& p, ConstTypedSpan grad_y, Floats grad_weight,
                                bool accumulate);

}  // namespace codistill
