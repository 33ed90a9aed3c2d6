#pragma once

#include "codistill/compute/forms.hpp"
#include "codistill/compute/gemm.hpp"

namespace codistill {

/// Row-major matrices in device memory. The strides are those of the memory, before any transposition.
template <class Pointer>
struct StridedMatrices {
  Pointer data;
  Index row_stride;
  Index matrix_stride = 0;
  bool transposed = false;  ///< Never for a result.
};

/// A Gemm for each of `count` problems.
struct StridedGemm {
  Index m, n, k;
  StridedMatrices<ConstTypedPointer> a, b;
  StridedMatrices<TypedPointer> result;
  bool accumulate = false;
  Index count = 1;
};

/// For dense matrices that lie one after another.
StridedGemm with_strides(const Gemm& p, Index count = 1);

/// A CPU is fast only for dense matrices.
void strided_gemm(const StridedGemm& p);
/// The same in a plain Kokkos kernel that sums in order. It is slow, and serves to check the others.
void reference_gemm(const StridedGemm& p);

/// How a GPU multiplies.
Form gemm_form(bool is_batched = false);

/// The stride that a GPU wants between rows of this width. Unless they begin at multiples of 16 bytes,
/// cuBLAS takes kernels that are several times slower. That is worth a copy only for wide rows.
Index padded_width(Index width);

/// Adds a bias [n] in the product's own kernel. It is rounded to the result's dtype, as under PyTorch's
/// autocast. Returns false, and does nothing, if the device has no such kernel.
bool try_gemm_with_bias(const StridedGemm& p, ConstFloats bias);

namespace detail {
/// What a file of backends/ provides. No dimension is 0, but the bias may be empty.
bool try_vendor_gemm(const StridedGemm& p, ConstFloats bias);
}  // namespace detail

}  // namespace codistill
