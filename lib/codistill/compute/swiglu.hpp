#pragma once

#include "codistill/core/tensor.hpp"

namespace codistill {

/// y = silu(gate) · up. All have one size and one dtype.
void swiglu_forward(ConstTypedSpan gate, ConstTypedSpan up, TypedSpan y);

/// Writes both gradients.
void swiglu_backward(ConstTypedSpan gate, ConstTypedSpan up, ConstTypedSpan grad_y, TypedSpan grad_gate,
                     TypedSpan grad_up);

}  // namespace codistill
