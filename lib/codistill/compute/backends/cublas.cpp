#include <cublas_v2.h>

#include "codistill/compute/attention.hpp"
#include "codistill/compute/gemm.hpp"
#include "codistill/compute/math_mode.hpp"
#include "codistill/core/backends/cuda.hpp"
#include "codistill/core/error.hpp"

namespace codistill {
namespace {

void check_cublas(cublasStatus_t status, const char* call) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  throw Error(status == CUBLAS_STATUS_ALLOC_FAILED ? ExitCode::bad_input : ExitCode::failed,
              "{} failed on {}: {}.", call, cuda::device_name(), cublasGetStatusString(status));
}

/// Kept for life, and bound to Kokkos's stream once: each change of stream would reset its workspace.
cublasHandle_t handle() {
  cudaStream_t stream = cuda::kernel_stream();
  static cublasHandle_t made = [stream] {
    cublasHandle_t fresh = nullptr;
    check_cublas(cublasCreate(&fresh), "cublasCreate");
    check_cublas(cublasSetStream(fresh, stream), "cublasSetStream");
    return fresh;
  }();
  return made;
}

cudaDataType type_of(DType dtype) { return dtype == DType::bfloat16 ? CUDA_R_16BF : CUDA_R_32F; }

template <class Problem>
Gemm with_dtypes(const Problem& p) {
  return {p.m, p.n, p.k, {p.a.data, p.a.transposed}, {p.b.data, p.b.transposed}, p.result, p.accumulate};
}

// cuBLAS is column-major, so it sees each matrix transposed: it is asked for resultᵀ = bᵀ · aᵀ.
void cublas_gemm(const Gemm& p, cublasComputeType_t compute_type) {
  const float one = 1;
  const float kept = p.accumulate ? 1 : 0;
  check_cublas(cublasGemmEx_64(handle(), p.b.transposed ? CUBLAS_OP_T : CUBLAS_OP_N,
                               p.a.transposed ? CUBLAS_OP_T : CUBLAS_OP_N, p.n, p.m, p.k, &one,
                               p.b.data.address(), type_of(p.b.data.dtype()), p.ldb(), p.a.data.address(),
                               type_of(p.a.data.dtype()), p.lda(), &kept, p.result.address(),
                               type_of(p.result.dtype()), p.n, compute_type, CUBLAS_GEMM_DEFAULT),
               "cublasGemmEx");
}

}  // namespace

void detail::vendor_gemm(const FloatGemm& p) {
  cublas_gemm(with_dtypes(p), math_mode().allows_tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F);
}

bool detail::try_vendor_gemm(const BFloat16Gemm& p) {
  cublas_gemm(with_dtypes(p), CUBLAS_COMPUTE_32F);
  return true;
}

// cuBLAS chooses its order of summation by the shape and by the operands' alignment.
bool detail::try_sparse_gemm(const FloatGemm& p) {
  if (math_mode().is_reproducible) reference_gemm(with_dtypes(p));
  return math_mode().is_reproducible;
}

bool detail::try_tuned_attention(const Attention& /*p*/) { return false; }

BFloat16Support bfloat16_support() {
  constexpr int kAmpere = 8;
  int gpu = 0;
  int generation = 0;
  cuda::use_gpu_on_this_thread();
  cuda::check(cudaGetDevice(&gpu), "cudaGetDevice");
  cuda::check(cudaDeviceGetAttribute(&generation, cudaDevAttrComputeCapabilityMajor, gpu),
              "cudaDeviceGetAttribute");
  return generation >= kAmpere ? BFloat16Support::matrix_unit : BFloat16Support::none;
}

std::string matrix_library() {
  const auto loaded = [](libraryPropertyType part) {
    int number = 0;
    check_cublas(cublasGetProperty(part, &number), "cublasGetProperty");
    return number;
  };
  return fmt::format("cuBLAS {}.{}.{}", loaded(MAJOR_VERSION), loaded(MINOR_VERSION), loaded(PATCH_LEVEL));
}

}  // namespace codistill
