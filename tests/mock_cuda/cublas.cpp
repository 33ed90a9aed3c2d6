#include <cublasLt.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <vector>

#include "mock.hpp"

namespace {

/// Column-major matrices.
struct MatrixLayout {
  cudaDataType type;
  long rows, columns, leading;
  int count = 1;
  long stride = 0;
};

struct MatmulDescription {
  cublasComputeType_t type;
  cublasOperation_t op_a = CUBLAS_OP_N, op_b = CUBLAS_OP_N;
  cublasLtEpilogue_t epilogue = CUBLASLT_EPILOGUE_DEFAULT;
  const void* bias = nullptr;
};

template <class Description, class Handle>
cublasStatus_t create_handle(Handle* handle, Description description) {
  static std::deque<Description> all;
  *handle = reinterpret_cast<Handle>(&all.emplace_back(description));
  return CUBLAS_STATUS_SUCCESS;
}

MatrixLayout& described(cublasLtMatrixLayout_t handle) { return *reinterpret_cast<MatrixLayout*>(handle); }
MatmulDescription& described(cublasLtMatmulDesc_t handle) {
  return *reinterpret_cast<MatmulDescription*>(handle);
}

template <class Value>
cublasStatus_t assign(Value& to, const void* from, std::size_t bytes) {
  if (bytes != sizeof(Value)) return CUBLAS_STATUS_INVALID_VALUE;
  std::memcpy(&to, from, bytes);
  return CUBLAS_STATUS_SUCCESS;
}

/// c[m, n] = op(a)[m, k] · op(b)[k, n] + kept · c, and then the epilogue. If kept is 0, c is not read.
struct Matmul {
  long depth() const { return how.op_a == CUBLAS_OP_N ? of_a.columns : of_a.rows; }

  bool is_valid() const {
    const bool has_known_types =
        of_a.type == of_b.type && (of_c.type == CUDA_R_32F || of_c.type == of_a.type) &&
        (of_a.type == CUDA_R_16BF ? how.type == CUBLAS_COMPUTE_32F : of_a.type == CUDA_R_32F);
    const bool has_fitting_shapes = (how.op_a == CUBLAS_OP_N ? of_a.rows : of_a.columns) == of_c.rows &&
                                    (how.op_b == CUBLAS_OP_N ? of_b.rows : of_b.columns) == depth() &&
                                    (how.op_b == CUBLAS_OP_N ? of_b.columns : of_b.rows) == of_c.columns;
    return has_known_types && has_fitting_shapes &&
           std::ranges::all_of(std::array{of_a, of_b, of_c}, [&](const MatrixLayout& of) {
             return of.rows > 0 && of.columns > 0 && of.leading >= of.rows && of.count == of_c.count;
           });
  }

  /// [lines, depth]: the rows of op(a), or the columns of op(b).
  std::vector<float> lines_of(const void* values, const MatrixLayout& of, long matrix,
                              bool are_columns) const {
    std::vector<float> lines(of.rows * of.columns);
    for (long column = 0; column < of.columns; ++column) {
      for (long row = 0; row < of.rows; ++row) {
        const float value =
            mock::load(values, matrix * of.stride + column * of.leading + row, of.type == CUDA_R_16BF);
        lines[are_columns ? column * of.rows + row : row * of.columns + column] =
            how.type == CUBLAS_COMPUTE_32F_FAST_TF32 ? mock::as_tf32(value) : value;
      }
    }
    return lines;
  }

  void compute(long matrix) const {
    const std::vector<float> left = lines_of(a, of_a, matrix, how.op_a != CUBLAS_OP_N),
                             right = lines_of(b, of_b, matrix, how.op_b == CUBLAS_OP_N);
    const bool is_narrow = of_c.type == CUDA_R_16BF;
    const long k = depth();
    for (long j = 0; j < of_c.columns; ++j) {
      for (long i = 0; i < of_c.rows; ++i) {
        const long at = matrix * of_c.stride + j * of_c.leading + i;
        float sum = 0;
        for (long l = 0; l < k; ++l) sum += left[i * k + l] * right[j * k + l];
        sum = factor * sum + (kept == 0 ? 0 : kept * mock::load(c, at, is_narrow));
        if (how.epilogue == CUBLASLT_EPILOGUE_BIAS) sum += mock::load(how.bias, i, is_narrow);
        mock::store(c, at, is_narrow, sum);
      }
    }
  }

  MatmulDescription how;
  MatrixLayout of_a, of_b, of_c;
  const void *a, *b;
  void* c;
  float factor, kept;
};

}  // namespace

const char* cublasLtGetStatusString(cublasStatus_t status) {
  return status == CUBLAS_STATUS_INVALID_VALUE ? "an invalid value"
                                               : "the function failed to launch on the GPU";
}

// Not the header's version, as when a program finds another cuBLAS than it was built with.
cublasStatus_t cublasLtGetProperty(libraryPropertyType part, int* value) {
  *value = part == MAJOR_VERSION ? 99 : part == MINOR_VERSION ? 8 : 7;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtCreate(cublasLtHandle_t* handle) {
  return create_handle(handle, mock::current_card());
}

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t* handle, cudaDataType type, uint64_t rows,
                                          uint64_t columns, int64_t leading) {
  return create_handle(handle,
                       MatrixLayout{type, static_cast<long>(rows), static_cast<long>(columns), leading});
}

cublasStatus_t cublasLtMatrixLayoutSetAttribute(cublasLtMatrixLayout_t handle,
                                                cublasLtMatrixLayoutAttribute_t name, const void* value,
                                                size_t bytes) {
  if (name == CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT) return assign(described(handle).count, value, bytes);
  if (name == CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET)
    return assign(described(handle).stride, value, bytes);
  return CUBLAS_STATUS_INVALID_VALUE;
}

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t* handle, cublasComputeType_t type,
                                        cudaDataType_t /*of_scales*/) {
  return create_handle(handle, MatmulDescription{type});
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t handle,
                                              cublasLtMatmulDescAttributes_t name, const void* value,
                                              size_t bytes) {
  switch (name) {
    case CUBLASLT_MATMUL_DESC_TRANSA: return assign(described(handle).op_a, value, bytes);
    case CUBLASLT_MATMUL_DESC_TRANSB: return assign(described(handle).op_b, value, bytes);
    case CUBLASLT_MATMUL_DESC_EPILOGUE: return assign(described(handle).epilogue, value, bytes);
    case CUBLASLT_MATMUL_DESC_BIAS_POINTER: return assign(described(handle).bias, value, bytes);
    default: return CUBLAS_STATUS_INVALID_VALUE;
  }
}

cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t* handle) {
  return create_handle(handle, 0);
}
cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t /*handle*/) {
  return CUBLAS_STATUS_SUCCESS;
}
cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t,
                                                    cublasLtMatmulPreferenceAttributes_t, const void*,
                                                    size_t) {
  return CUBLAS_STATUS_SUCCESS;
}

// A float32 result of bfloat16 operands has no epilogue here, so that the tests meet a refusal too.
cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t, cublasLtMatmulDesc_t how,
                                              cublasLtMatrixLayout_t of_a, cublasLtMatrixLayout_t,
                                              cublasLtMatrixLayout_t of_c, cublasLtMatrixLayout_t,
                                              cublasLtMatmulPreference_t, int,
                                              cublasLtMatmulHeuristicResult_t[], int* count) {
  *count =
      described(how).epilogue == CUBLASLT_EPILOGUE_DEFAULT || described(of_a).type == described(of_c).type
          ? 1
          : 0;
  return *count > 0 ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_NOT_SUPPORTED;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t /*handle*/, cublasLtMatmulDesc_t how, const void* alpha,
                              const void* a, cublasLtMatrixLayout_t of_a, const void* b,
                              cublasLtMatrixLayout_t of_b, const void* beta, const void* c,
                              cublasLtMatrixLayout_t of_c, void* d, cublasLtMatrixLayout_t of_d,
                              const cublasLtMatmulAlgo_t* /*algorithm*/, void* workspace, size_t /*bytes*/,
                              cudaStream_t stream) {
  const std::lock_guard lock(mock::mutex());
  mock::current_card();
  mock::require(stream == nullptr, "cuBLAS runs on the kernels' stream");
  if (mock::is_told_to_fail("cublasLtMatmul")) return CUBLAS_STATUS_EXECUTION_FAILED;
  Matmul product{described(how),
                 described(of_a),
                 described(of_b),
                 described(of_c),
                 a,
                 b,
                 d,
                 *static_cast<const float*>(alpha),
                 *static_cast<const float*>(beta)};
  if (!product.is_valid() || c != d || of_c != of_d) return CUBLAS_STATUS_INVALID_VALUE;
  for (const void* memory : {a, b, c, static_cast<const void*>(workspace)})
    mock::require(mock::is_device_memory(memory), "cuBLAS gets device memory");
  const char* kind = product.of_c.count > 1                              ? "batched"
                     : product.how.epilogue != CUBLASLT_EPILOGUE_DEFAULT ? "bias"
                                                                         : "gemm";
  if (mock::setting("MOCK_CUDA_WRONG", "") == kind) product.factor *= 1.1F;
  const bool has_odd_rows =
      product.of_c.rows > 1024 && (product.of_c.rows % 8 != 0 || product.of_c.leading % 8 != 0);
  mock::trace("kernel gemm" + mock::alignment_of({a, b, c}) +
              (has_odd_rows || (product.depth() > 1024 && product.of_b.leading % 8 != 0) ? " odd" : ""));
  mock::enqueue(nullptr, [product] {
    mock::unprotect_device_memory();
    for (long matrix = 0; matrix < product.of_c.count; ++matrix) product.compute(matrix);
    return true;
  });
  return CUBLAS_STATUS_SUCCESS;
}
