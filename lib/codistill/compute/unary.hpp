#pragma once

#include "codistill/core/tensor.hpp"

namespace codistill {

/// A function of one value, other than the Activations that fuse into a layer. Names and arithmetic are
/// ONNX's.
struct Unary {
  enum Kind {
    abs,
    acos,
    asin,
    atan,
    ceil,
    celu,
    clip,  ///< To [alpha, beta].
    cos,
    cosh,
    detach,  ///< The identity, through which no gradient flows.
    elu,
    erf,
    exp,
    floor,
    hard_sigmoid,
    hard_swish,
    leaky_relu,
    log,
    mish,
    neg,
    reciprocal,
    selu,  ///< beta is its gamma.
    sigmoid,
    sign,
    sin,
    sinh,
    softplus,
    softsign,
    sqrt,
    swish,
    tan,
    thresholded_relu
  };

  Kind kind;
  float alpha = 0, beta = 0;
};

/// Unless `derivatives` is empty, it gets them.
void apply_unary(Unary function, ConstTypedSpan x, TypedSpan y, TypedSpan derivatives);

/// Along the rows of [rows, width]. log_softmax of metric_kernels.hpp is the forward pass of the other kind.
void softmax_forward(ConstFloats x, Index width, Floats y);
/// Turns the gradient of y into that of x, in place.
void softmax_backward(ConstFloats y, Index width, bool is_log, Floats gradient);

}  // namespace codistill
