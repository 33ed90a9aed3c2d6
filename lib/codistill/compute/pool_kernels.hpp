#pragma once

#include "codistill/compute/window.hpp"
#include "codistill/core/tensor.hpp"

// All tensors are [batch, depth, height, width, channels]. Every window must cover some input.
namespace codistill {

/// Unless `taps` is empty, it gets the tap that each output came from.
void max_pool_forward(const Window& window, Index channels, ConstTypedSpan x, TypedSpan y, Floats taps);
void max_pool_backward(const Window& window, Index channels, ConstFloats taps, ConstTypedSpan grad_y,
                       TypedSpan grad_x, bool accumulate);

/// Padding counts as zeros, as it does by default in PyTorch.
void average_pool_forward(const Window& window, Index channels, ConstTypedSpan x, TypedSpan y);
void average_pool_backward(const Window& window, Index channels, ConstTypedSpan grad_y, TypedSpan grad_x,
                           bool accumulate);

}  // namespace codistill
