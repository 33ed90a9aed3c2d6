#pragma once

#include <stdexcept>

#include "codistill/core/tensor.hpp"

// Kernels that walk two tensors with strides of their own. One of them permutes, slices, broadcasts,
// concatenates and sums, and so also computes the gradients of all those. The tensors of a call have one
// dtype.
namespace codistill {

/// Nested loops, the outermost first. Each has a stride, in elements, for each of two tensors.
struct StridedLoops {
  static constexpr int kMostAxes = 12;
  struct Axis {
    Index extent = 1, first = 0, second = 0;
  };

  /// Adds an inner loop, or joins it to the one before where that continues it in both tensors.
  void add(Axis inner) {
    if (inner.extent == 1) return;
    Axis& last = axes[count > 0 ? count - 1 : 0];
    if (count > 0 && last.first == inner.extent * inner.first && last.second == inner.extent * inner.second) {
      last = {last.extent * inner.extent, inner.first, inner.second};
      return;
    }
    if (count == kMostAxes) throw std::logic_error("a strided kernel has too many axes");
    axes[count++] = inner;
  }

  /// These loops inside one over the batch.
  StridedLoops within(Axis batch) const {
    StridedLoops all;
    all.add(batch);
    for (int i = 0; i < count; ++i) all.add(axes[i]);
    return all;
  }

  StridedLoops swapped() const {
    StridedLoops other = *this;
    for (Axis& axis : other.axes) std::swap(axis.first, axis.second);
    return other;
  }

  constexpr Index size() const {
    Index product = 1;
    for (int i = 0; i < count; ++i) product *= axes[i].extent;
    return product;
  }

  Axis axes[kMostAxes] = {};
  int count = 0;
};

/// The strides of a row-major tensor, but 0 along an axis of one element, so that it broadcasts.
Shape strides_of(const Shape& shape);
StridedLoops loops_over(const Shape& extents, const Shape& first_strides, const Shape& second_strides);

/// to[second strides] = (or +=) scale · from[first strides]. Loops that do not move in `to` are summed, in
/// an order that depends on those loops alone.
void copy_strided(const StridedLoops& loops, ConstTypedPointer from, TypedPointer to, bool accumulate,
                  float scale = 1);

/// A comparison gives 0 or 1. `prelu` is a where that is positive, and else a · b. `mask` is a where b is not
/// 0, and else 0, even for an infinite a.
enum class Binary { add, subtract, multiply, divide, power, minimum, maximum, prelu, equal, less, mask };

/// y = a (first strides) with b (second strides). y and the gradients below are dense in the loops' order.
void apply_binary(Binary kind, const StridedLoops& loops, ConstTypedPointer a, ConstTypedPointer b,
                  TypedSpan y);

/// result = grad_y times the derivative of y by its operand 0 (a) or 1 (b).
void binary_gradient(Binary kind, int operand, const StridedLoops& loops, ConstTypedPointer a,
                     ConstTypedPointer b, ConstTypedSpan grad_y, TypedSpan result);

/// y[o, j, i] = (or +=) Σ weight · x[o, index, i] over the entries of row j of a sparse matrix. `matrix`
/// holds the `rows` + 1 starts of its rows, and then the pairs (index, weight).
void apply_along_axis(ConstFloats matrix, Index rows, Index columns, Index inner, ConstFloats x, Floats y,
                      bool accumulate);

}  // namespace codistill
