#include "codistill/nn/adapter.hpp"

#include "codistill/compute/strided_gemm.hpp"

namespace codistill {
namespace {

TypedPointer scaled_copy(TypedSpan parameter, float factor, DType dtype, Workspace& workspace) {
  const TypedSpan copy = workspace.take(parameter.size(), dtype);
  cast_scaled(parameter.floats(), factor, copy);
  return copy.data();
}

/// [rows, rank] = scale · x Aᵀ. The backward pass computes it again, which costs less than a hundredth of a
/// step.
TypedPointer project(const Adapter& adapter, const OperatorCall& call, Workspace& workspace) {
  const ConstTensor& x = call.inputs[0];
  const TypedPointer a = scaled_copy(call.parameters.rbegin()[1], adapter.scale, x.dtype(), workspace),
                     projected = workspace.take(x.rows() * adapter.rank, x.dtype()).data();
  strided_gemm(with_strides({x.rows(), adapter.rank, x.width(), {x.data()}, {a, true}, projected}));
  return projected;
}

}  // namespace

Index Adapter::workspace_size(Index rows, Index in, DType dtype) const {
  return 2 * Workspace::floats_for(rank * in, dtype) + Workspace::floats_for(out * rank, dtype) +
         2 * Workspace::floats_for(rows * rank, dtype);
}

void Adapter::forward(const OperatorCall& call, Workspace workspace) const {
  const ConstTensor& x = call.inputs[0];
  const TypedPointer projected = project(*this, call, workspace),
                     b = scaled_copy(call.parameters.back(), 1, x.dtype(), workspace);
  strided_gemm(with_strides({x.rows(), out, rank, {projected}, {b, true}, call.output.data(), true}));
}

void Adapter::backward(const OperatorCall& call, StridedRows<ConstTypedPointer> grad_y,
                       const Gradients& gradients, Workspace workspace) const {
  const ConstTensor& x = call.inputs[0];
  const Index rows = x.rows(), in = x.width();
  const Gradient& grad_a = gradients.parameters[gradients.parameters.size() - 2];
  const Gradient& grad_b = gradients.parameters.back();
  if (!grad_b.values.empty()) {
    strided_gemm({out,
                  rank,
                  rows,
                  {.data = grad_y.data, .row_stride = grad_y.stride, .transposed = true},
                  {project(*this, call, workspace), rank},
                  {grad_b.values.data(), rank},
                  grad_b.accumulate});
  }
  // The gradient of x Aᵀ: [rows, rank].
  const TypedPointer b = scaled_copy(call.parameters.back(), scale, x.dtype(), workspace),
                     inner = workspace.take(rows * rank, x.dtype()).data();
  strided_gemm({rows, rank, out, {grad_y.data, grad_y.stride}, {b, rank}, {inner, rank}});
  if (!grad_a.values.empty())
    strided_gemm(
        with_strides({rank, in, rows, {inner, true}, {x.data()}, grad_a.values.data(), grad_a.accumulate}));
  if (const TypedSpan grad_x = gradients.inputs[0].values; !grad_x.empty()) {
    const TypedPointer a = scaled_copy(call.parameters.rbegin()[1], 1, x.dtype(), workspace);
    strided_gemm(with_strides({rows, in, rank, {inner}, {a}, grad_x.data(), true}));
  }
}

}  // namespace codistill
