#pragma once

#include <string>

#include "codistill/core/device_memory.hpp"

namespace codistill {

/// A dense row-major matrix in device memory, or its transpose.
struct Operand {
  const float* data;
  bool transposed = false;
};

/// Of the multiplications inside a product. Operands, sums and results are float32 in each case.
enum class Precision { fp32, tf32, bf16 };

/// result[rows, columns] = (or +=) a[rows, depth] · b[depth, columns]. A 0 in `a` may hide an
/// infinity or a NaN in `b`.
struct Product {
  Index rows;
  Index columns;
  Index depth;
  Operand a;
  Operand b;
  float* result;
  bool accumulate = false;
  Precision precision = Precision::fp32;
  /// An element's bits must depend on its own row and column alone: not on the other rows, nor on threads.
  bool in_order = false;
  /// With in_order: unless it is 0, pieces of this depth are summed apart, and then added pairwise.
  Index grain_depth = 0;

  Index a_stride() const { return a.transposed ? rows : depth; }
  Index b_stride() const { return b.transposed ? depth : columns; }
};

void multiply(const Product& product);

/// The same product in a plain Kokkos kernel, always in order: slow, and there to check the others.
void multiply_plainly(const Product& product);

/// "oneDNN 2.6.3".
std::string matrix_library();

/// Throws, with the reason, unless this library and device can multiply so.
void require_precision(Precision precision);

namespace detail {
/// What each file of backends/ provides, beside the two functions above. No dimension is 0.
void vendor_multiply(const Product& product);
/// Takes the products that must be in order, and those that it does faster. False for the others.
bool multiply_without_vendor(const Product& product);
}  // namespace detail

}  // namespace codistill
