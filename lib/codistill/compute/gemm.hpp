#pragma once

#include <string>

#include "codistill/core/tensor.hpp"

namespace codistill {

/// A dense row-major matrix in device memory, or its transpose.
template <class Pointer>
struct BasicOperand {
  Pointer data;
  bool transposed = false;
};

/// result[m, n] = (or +=) a[m, k] · b[k, n]. A 0 in `a` may hide an infinity or a NaN in `b`.
template <class ConstPointer, class Pointer>
struct BasicGemm {
  Index m;
  Index n;
  Index k;
  BasicOperand<ConstPointer> a;
  BasicOperand<ConstPointer> b;
  Pointer result;
  bool accumulate = false;

  constexpr Index lda() const { return a.transposed ? m : k; }
  constexpr Index ldb() const { return b.transposed ? k : n; }
};

using Operand = BasicOperand<ConstTypedPointer>;
/// Both operands have one dtype. Sums are float32, and the result is that or has the operands' dtype.
using Gemm = BasicGemm<ConstTypedPointer, TypedPointer>;

void gemm(const Gemm& p);

/// "oneDNN 2.6.3".
std::string matrix_library();

namespace detail {

using FloatGemm = BasicGemm<const float*, float*>;
using BFloat16Gemm = BasicGemm<const BFloat16*, TypedPointer>;

/// Left alone, a library starts a thread for each core of the node in every rank.
void limit_library_threads();

// What files of backends/ provide, beside matrix_library(). No dimension is 0.

void device_gemm(const Gemm& p);

// The rest is for CPUs.

void vendor_gemm(const FloatGemm& p);
/// Returns false if the library cannot multiply bfloat16 on this device.
bool try_vendor_gemm(const BFloat16Gemm& p);
/// Computes a GEMM that must be in order, or that it does faster than the vendor. Returns false for others.
bool try_sparse_gemm(const FloatGemm& p);
/// These compute a GEMM for which they are faster than the vendor, and return false for others.
bool try_few_rows_gemm(const Gemm& p);
bool try_dense_gemm(const FloatGemm& p);
bool try_dense_gemm(const BFloat16Gemm& p);

}  // namespace detail
}  // namespace codistill
