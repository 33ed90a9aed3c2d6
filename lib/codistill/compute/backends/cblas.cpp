#if __has_include(<mkl_cblas.h>)
#include <mkl_cblas.h>
#else
#include <cblas.h>
#endif

#include <limits>

#include "codistill/compute/convolution.hpp"
#include "codistill/compute/gemm.hpp"
#include "codistill/compute/math_mode.hpp"
#include "codistill/core/error.hpp"

namespace codistill {
namespace {

int blas_extent(Index extent) {
  if (extent > std::numeric_limits<int>::max()) {
    throw bad_input("CBLAS cannot take a dimension of {}.", extent);
  }
  return static_cast<int>(extent);
}

}  // namespace

void detail::vendor_gemm(const FloatGemm& p) {
  cblas_sgemm(CblasRowMajor, p.a.transposed ? CblasTrans : CblasNoTrans,
              p.b.transposed ? CblasTrans : CblasNoTrans, blas_extent(p.m), blas_extent(p.n),
              blas_extent(p.k), 1, p.a.data, blas_extent(p.lda()), p.b.data, blas_extent(p.ldb()),
              p.accumulate ? 1 : 0, p.result, blas_extent(p.n));
}

bool detail::try_vendor_gemm(const BFloat16Gemm& /*p*/) { return false; }
BFloat16Support bfloat16_support() { return BFloat16Support::none; }

std::string matrix_library() { return "CBLAS"; }

// BLAS has no convolutions, so this build takes their plain form.
Index detail::vendor_convolution_workspace(const Convolution& /*p*/, bool /*with_backward*/) { return 0; }
bool detail::try_vendor_convolution(const Convolution& /*p*/) { return false; }
std::string convolution_library() { return ""; }

}  // namespace codistill
