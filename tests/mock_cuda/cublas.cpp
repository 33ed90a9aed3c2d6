#include <cublas_v2.h>

#include "mock.hpp"

struct cublasContext {
  bool has_stream = false;
};

namespace {

/// TF32 keeps 10 bits of each operand's fraction.
float rounded_for(cublasComputeType_t type, float value) {
  const int dropped = type == CUBLAS_COMPUTE_32F_FAST_TF32 ? 13 : 0;
  const auto bits = __builtin_bit_cast(unsigned, value) + (1U << dropped >> 1);
  return __builtin_bit_cast(float, bits >> dropped << dropped);
}

}  // namespace

const char* cublasGetStatusString(cublasStatus_t status) {
  return status == CUBLAS_STATUS_INVALID_VALUE ? "an invalid value"
                                               : "the function failed to launch on the GPU";
}

// Not the header's version, as when a program finds another cuBLAS than it was built with.
cublasStatus_t cublasGetProperty(libraryPropertyType part, int* value) {
  *value = part == MAJOR_VERSION ? 99 : part == MINOR_VERSION ? 8 : 7;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasCreate(cublasHandle_t* handle) {
  mock::current_card();
  static cublasContext context;
  *handle = &context;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t stream) {
  mock::require(stream == nullptr && !handle->has_stream, "cuBLAS is put on the kernels' stream, once");
  handle->has_stream = true;
  return CUBLAS_STATUS_SUCCESS;
}

// C[m, n] = alpha · op(A)[m, k] · op(B)[k, n] + beta · C, all column-major. With beta 0, C is not read.
cublasStatus_t cublasGemmEx_64(cublasHandle_t handle, cublasOperation_t op_a, cublasOperation_t op_b,
                               int64_t m, int64_t n, int64_t k, const void* alpha, const void* a,
                               cudaDataType a_type, int64_t lda, const void* b, cudaDataType b_type,
                               int64_t ldb, const void* beta, void* c, cudaDataType c_type, int64_t ldc,
                               cublasComputeType_t type, cublasGemmAlgo_t /*algo*/) {
  const std::lock_guard lock(mock::mutex());
  mock::current_card();
  mock::require(handle->has_stream, "cuBLAS runs on the kernels' stream");
  if (mock::is_told_to_fail("cublasGemmEx")) return CUBLAS_STATUS_EXECUTION_FAILED;
  const bool is_narrow = a_type == CUDA_R_16BF, has_narrow_result = c_type == CUDA_R_16BF;
  const bool has_known_types = a_type == b_type && (c_type == CUDA_R_32F || c_type == a_type) &&
                               (is_narrow ? type == CUBLAS_COMPUTE_32F : a_type == CUDA_R_32F);
  if (!has_known_types || lda < (op_a == CUBLAS_OP_N ? m : k) || ldb < (op_b == CUBLAS_OP_N ? k : n) ||
      ldc < m) {
    return CUBLAS_STATUS_INVALID_VALUE;
  }
  const auto at = [type, is_narrow](const void* matrix, cublasOperation_t op, int64_t stride, int64_t row,
                                    int64_t column) {
    return rounded_for(
        type,
        mock::load(matrix, op == CUBLAS_OP_N ? row + column * stride : column + row * stride, is_narrow));
  };
  for (const void* matrix : {a, b, static_cast<const void*>(c)}) {
    mock::require(mock::is_device_memory(matrix), "cuBLAS gets device memory");
  }
  mock::trace("kernel gemm" + mock::alignment_of({a, b, c}));
  const float factor = *static_cast<const float*>(alpha);
  const float kept = *static_cast<const float*>(beta);
  mock::enqueue(nullptr, [=] {
    mock::unprotect_device_memory();
    for (int64_t j = 0; j < n; ++j) {
      for (int64_t i = 0; i < m; ++i) {
        float sum = 0;
        for (int64_t l = 0; l < k; ++l) sum += at(a, op_a, lda, i, l) * at(b, op_b, ldb, l, j);
        const float before = kept == 0 ? 0 : kept * mock::load(c, i + j * ldc, has_narrow_result);
        mock::store(c, i + j * ldc, has_narrow_result, factor * sum + before);
      }
    }
    return true;
  });
  return CUBLAS_STATUS_SUCCESS;
}
