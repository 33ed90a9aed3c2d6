#pragma once

#include <string>

#include "codistill/core/device_memory.hpp"

namespace codistill {

/// A dense row-major matrix in device memory, or its transpose.
struct Operand {
  const float* data;
  bool transposed = false;
};

/// Of the multiplications inside a GEMM. Operands, sums and results are float32 in each case.
enum class Precision { fp32, tf32, bf16 };

/// result[m, n] = (or +=) a[m, k] · b[k, n]. A 0 in `a` may hide an infinity or a NaN in `b`.
struct Gemm {
  Index m;
  Index n;
  Index k;
  Operand a;
  Operand b;
  float* result;
  bool accumulate = false;
  Precision precision = Precision::fp32;
  /// Sums along k in order, so that an element's bits depend neither on the other rows nor on the threads.
  bool in_order = false;
  /// With in_order, if not 0: pieces of k of this length are summed separately, then added pairwise.
  Index grain_k = 0;

  Index lda() const { return a.transposed ? m : k; }
  Index ldb() const { return b.transposed ? k : n; }
};

void gemm(const Gemm& p);

/// The same for `count` problems, whose operands and results each lie one after another.
void batched_gemm(const Gemm& p, Index count);

/// The same in a plain Kokkos kernel, always in order. It is slow, and serves to check the others.
void reference_gemm(const Gemm& p);

/// "oneDNN 2.6.3".
std::string matrix_library();

/// Throws, with the reason, unless this library and device support the precision.
void require_precision(Precision precision);

namespace detail {

/// Left alone, a library starts a thread for each core of the node in every rank.
void limit_library_threads();

/// What each file of backends/ provides, beside the two functions above. No dimension is 0.
void vendor_gemm(const Gemm& p);

/// Computes a GEMM that must be in order, or that it does faster than the vendor. Returns false for others.
bool try_sparse_gemm(const Gemm& p);
/// Computes a GEMM of a shape for which it is faster than the vendor. Returns false for others.
bool try_dense_gemm(const Gemm& p);

}  // namespace detail

}  // namespace codistill
