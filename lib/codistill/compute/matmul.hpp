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

/// result[rows, columns] = (or +=) a[rows, depth] · b[depth, columns], by the vendor's library.
struct Product {
  Index rows;
  Index columns;
  Index depth;
  Operand a;
  Operand b;
  float* result;
  bool accumulate = false;
  Precision precision = Precision::fp32;

  Index a_stride() const { return a.transposed ? rows : depth; }
  Index b_stride() const { return b.transposed ? depth : columns; }
};

void multiply(const Product& product);

/// The same product in a plain Kokkos kernel: slow, and there to check the vendor's library.
void multiply_plainly(const Product& product);

/// "oneDNN 2.6.3".
std::string matrix_library();

/// Throws, with the reason, unless this library and device can multiply so.
void require_precision(Precision precision);

namespace detail {
/// What each file of backends/ provides, beside the two functions above. No dimension is 0.
void vendor_multiply(const Product& product);
}  // namespace detail

}  // namespace codistill
