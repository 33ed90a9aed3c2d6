#include <cublas_v2.h>

#include "codistill/compute/attention.hpp"
#include "codistill/compute/gemm.hpp"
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

cublasComputeType_t compute_type(Precision precision) {
  if (precision == Precision::tf32) return CUBLAS_COMPUTE_32F_FAST_TF32;
  return precision == Precision::bf16 ? CUBLAS_COMPUTE_32F_FAST_16BF : CUBLAS_COMPUTE_32F;
}

}  // namespace

// cuBLAS is column-major, so it sees each matrix transposed: it is asked for resultᵀ = bᵀ · aᵀ.
void detail::vendor_gemm(const Gemm& p) {
  const float one = 1;
  const float kept = p.accumulate ? 1 : 0;
  check_cublas(cublasGemmEx_64(handle(), p.b.transposed ? CUBLAS_OP_T : CUBLAS_OP_N,
                               p.a.transposed ? CUBLAS_OP_T : CUBLAS_OP_N, p.n, p.m, p.k, &one, p.b.data,
                               CUDA_R_32F, p.ldb(), p.a.data, CUDA_R_32F, p.lda(), &kept, p.result,
                               CUDA_R_32F, p.n, compute_type(p.precision), CUBLAS_GEMM_DEFAULT),
               "cublasGemmEx");
}

// cuBLAS chooses its order of summation by the shape and by the operands' alignment.
bool detail::try_sparse_gemm(const Gemm& p) {
  if (p.in_order) reference_gemm(p);
  return p.in_order;
}

bool detail::try_tuned_attention(const Attention& /*p*/) { return false; }

void require_precision(Precision precision) {
  constexpr int kAmpere = 8;
  if (precision == Precision::fp32) return;
  int gpu = 0;
  int generation = 0;
  cuda::use_gpu_on_this_thread();
  cuda::check(cudaGetDevice(&gpu), "cudaGetDevice");
  cuda::check(cudaDeviceGetAttribute(&generation, cudaDevAttrComputeCapabilityMajor, gpu),
              "cudaDeviceGetAttribute");
  if (generation >= kAmpere) return;
  throw bad_input("--precision {} needs compute capability 8.0, but {} has {}.x. Use fp32.",
                  precision == Precision::tf32 ? "tf32" : "bf16", cuda::device_name(), generation);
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
