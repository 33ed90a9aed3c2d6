#pragma once

#include "codistill/compute/layer_kernels.hpp"

namespace codistill {

/// Layer norm along the rows of x [rows, width]. x and y may differ in their dtypes.
struct LayerNormInputs {
  ConstTypedSpan x;
  ConstFloats weight, bias;  ///< [width]. Without a bias it is an RMS norm, which subtracts no mean.
  Floats moments;            ///< [rows, 2]: the mean, and 1 / the std. Only a backward pass needs them.
};

void layer_norm_forward(const LayerNormInputs& p, double epsilon, TypedSpan y);

void layer_norm_input_gradient(const LayerNormInputs& p, ConstTypedSpan grad_y, TypedSpan grad_x,
                               bool accumulate);

void layer_norm_parameter_gradients(const LayerNormInputs& p, ConstTypedSpan grad_y, SumTarget of_weights,
                                    SumTarget of_biases);

}  // namespace codistill
