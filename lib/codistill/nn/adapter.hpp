#pragma once

#include "codistill/nn/operator.hpp"

namespace codistill {

/// LoRA's part of a linear layer: y += scale · x Aᵀ Bᵀ. A [rank, in] and B [out, rank] are the node's last
/// two parameters. They are small, so each pass rounds them to x's dtype itself.
struct Adapter {
  /// In floats, for so many rows.
  Index workspace_size(Index rows, Index in, DType dtype) const;
  void forward(const OperatorCall& call, Workspace workspace) const;
  /// `grad_y` is in x's dtype. It adds to x's gradient, which the layer has written.
  void backward(const OperatorCall& call, StridedRows<ConstTypedPointer> grad_y, const Gradients& gradients,
                Workspace workspace) const;

  Index rank, out;
  float scale;
};

}  // namespace codistill
