#include <cublasLt.h>

#include <bit>
#include <map>
#include <optional>

#include "codistill/compute/cast.hpp"
#include "codistill/compute/math_mode.hpp"
#include "codistill/compute/scratch.hpp"
#include "codistill/compute/strided_gemm.hpp"
#include "codistill/core/backends/cuda.hpp"
#include "codistill/core/console.hpp"
#include "codistill/core/error.hpp"

namespace codistill {
namespace {

// The scratch memory holds a rounded bias, and then cuBLASLt's workspace.
constexpr std::size_t kBiasBytes = 1 << 20, kWorkspaceBytes = detail::kScratchBytes - kBiasBytes;

void check_cublas(cublasStatus_t status, const char* call) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  throw Error(status == CUBLAS_STATUS_ALLOC_FAILED ? ExitCode::bad_input : ExitCode::failed,
              "{} failed on {}: {}.", call, cuda::device_name(), cublasLtGetStatusString(status));
}

/// Kept for life.
cublasLtHandle_t cublas_handle() {
  cuda::use_gpu_on_this_thread();
  static cublasLtHandle_t made = [] {
    cublasLtHandle_t fresh = nullptr;
    check_cublas(cublasLtCreate(&fresh), "cublasLtCreate");
    return fresh;
  }();
  return made;
}

cudaDataType type_of(DType dtype) { return dtype == DType::bfloat16 ? CUDA_R_16BF : CUDA_R_32F; }

/// More than 16 bytes never count, so that a product has the same bits in any of our buffers.
template <class Pointer>
std::uint32_t alignment_of(const StridedMatrices<Pointer>& matrices) {
  return 1U << std::countr_zero(reinterpret_cast<std::uintptr_t>(matrices.data.address()) | 16U);
}

cublasLtEpilogue_t epilogue_for(ConstFloats bias) {
  return bias.empty() ? CUBLASLT_EPILOGUE_DEFAULT : CUBLASLT_EPILOGUE_BIAS;
}

/// One shape of product. cuBLAS is column-major, so it sees each matrix transposed: it is asked for
/// resultᵀ = bᵀ · aᵀ. The descriptors are kept for life, like the handle.
class MatmulPlan {
 public:
  static Shape key_of(const StridedGemm& p, ConstFloats bias) {
    Shape key{p.m, p.n, p.k, p.count, epilogue_for(bias), math_mode().allows_tf32 ? 1 : 0};
    const auto add = [&](const auto& of) {
      key.insert(key.end(), {of.row_stride, p.count > 1 ? of.matrix_stride : 0, of.transposed ? 1 : 0,
                             type_of(of.data.dtype()), alignment_of(of)});
    };
    add(p.a), add(p.b), add(p.result);
    return key;
  }

  MatmulPlan(const StridedGemm& p, ConstFloats bias)
      : a_(layout_of(p.a, p.m, p.k, p.count)),
        b_(layout_of(p.b, p.k, p.n, p.count)),
        result_(layout_of(p.result, p.m, p.n, p.count)) {
    const bool is_tf32 = p.a.data.dtype() == DType::float32 && math_mode().allows_tf32;
    check_cublas(cublasLtMatmulDescCreate(
                     &product_, is_tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F, CUDA_R_32F),
                 "cublasLtMatmulDescCreate");
    set(CUBLASLT_MATMUL_DESC_TRANSA, p.b.transposed ? CUBLAS_OP_T : CUBLAS_OP_N);
    set(CUBLASLT_MATMUL_DESC_TRANSB, p.a.transposed ? CUBLAS_OP_T : CUBLAS_OP_N);
    set(CUBLASLT_MATMUL_DESC_EPILOGUE, epilogue_for(bias));
    if (!bias.empty()) set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, detail::scratch_bytes(kBiasBytes));
    choose_algorithm(p);
    if (algorithm_ || !bias.empty()) return;
    Console(true).warn(
        "{} has no kernel for a product of {} × {} by {} × {} on {}. A plain one computes it, very slowly.",
        matrix_library(), p.m, p.k, p.k, p.n, cuda::device_name());
  }

  bool has_algorithm() const { return algorithm_.has_value(); }

  void run(const StridedGemm& p, ConstFloats bias) const {
    auto* scratch = detail::scratch<std::byte>(detail::kScratchBytes);
    if (!bias.empty()) {
      const bool is_usable =
          p.result.data.dtype() == DType::float32 && reinterpret_cast<std::uintptr_t>(bias.data()) % 16 == 0;
      if (!is_usable) cast(bias, {{scratch, p.result.data.dtype()}, bias.size()});
      set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, is_usable ? static_cast<const void*>(bias.data()) : scratch);
    }
    const float one = 1, kept = p.accumulate ? 1 : 0;
    void* result = p.result.data.address();
    check_cublas(cublasLtMatmul(cublas_handle(), product_, &one, p.b.data.address(), b_, p.a.data.address(),
                                a_, &kept, result, result_, result, result_, &algorithm_.value(),
                                scratch + kBiasBytes, kWorkspaceBytes, cuda::kernel_stream()),
                 "cublasLtMatmul");
  }

 private:
  template <class Pointer>
  static cublasLtMatrixLayout_t layout_of(const StridedMatrices<Pointer>& of, Index rows, Index columns,
                                          Index count) {
    cublasLtMatrixLayout_t layout = nullptr;
    check_cublas(cublasLtMatrixLayoutCreate(&layout, type_of(of.data.dtype()), of.transposed ? rows : columns,
                                            of.transposed ? columns : rows, of.row_stride),
                 "cublasLtMatrixLayoutCreate");
    const auto describe = [&](cublasLtMatrixLayoutAttribute_t name, auto value) {
      check_cublas(cublasLtMatrixLayoutSetAttribute(layout, name, &value, sizeof(value)),
                   "cublasLtMatrixLayoutSetAttribute");
    };
    if (count == 1) return layout;
    describe(CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, static_cast<std::int32_t>(count));
    describe(CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, of.matrix_stride);
    return layout;
  }

  template <class Value>
  void set(cublasLtMatmulDescAttributes_t name, Value value) const {
    check_cublas(cublasLtMatmulDescSetAttribute(product_, name, &value, sizeof(Value)),
                 "cublasLtMatmulDescSetAttribute");
  }

  /// The first that the heuristics name. Timing several would let a resumed run end with other bits.
  void choose_algorithm(const StridedGemm& p) {
    cublasLtMatmulPreference_t wishes = nullptr;
    check_cublas(cublasLtMatmulPreferenceCreate(&wishes), "cublasLtMatmulPreferenceCreate");
    const auto wish = [&](cublasLtMatmulPreferenceAttributes_t name, auto value) {
      check_cublas(cublasLtMatmulPreferenceSetAttribute(wishes, name, &value, sizeof(value)),
                   "cublasLtMatmulPreferenceSetAttribute");
    };
    wish(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, std::uint64_t{kWorkspaceBytes});
    // The other schemes would round partial sums to bfloat16.
    wish(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, std::uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
    wish(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, alignment_of(p.b));
    wish(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, alignment_of(p.a));
    wish(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, alignment_of(p.result));
    wish(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, alignment_of(p.result));
    cublasLtMatmulHeuristicResult_t best{};
    int found = 0;
    const cublasStatus_t status = cublasLtMatmulAlgoGetHeuristic(cublas_handle(), product_, b_, a_, result_,
                                                                 result_, wishes, 1, &best, &found);
    cublasLtMatmulPreferenceDestroy(wishes);
    if (status != CUBLAS_STATUS_NOT_SUPPORTED) check_cublas(status, "cublasLtMatmulAlgoGetHeuristic");
    if (found > 0) algorithm_ = best.algo;
  }

  cublasLtMatrixLayout_t a_, b_, result_;
  cublasLtMatmulDesc_t product_ = nullptr;
  std::optional<cublasLtMatmulAlgo_t> algorithm_;
};

const MatmulPlan& plan_of(const StridedGemm& p, ConstFloats bias) {
  thread_local std::map<Shape, MatmulPlan> plans;
  return plans.try_emplace(MatmulPlan::key_of(p, bias), p, bias).first->second;
}

/// The part of a product that has these rows, columns and terms of the sum.
StridedGemm part_of(StridedGemm p, Range m, Range n, Range k) {
  const auto start_at = [](auto& of, Index row, Index column) {
    of.data = of.data + (of.transposed ? column * of.row_stride + row : row * of.row_stride + column);
  };
  start_at(p.a, m.first, k.first);
  start_at(p.b, k.first, n.first);
  start_at(p.result, m.first, n.first);
  p.m = m.count;
  p.n = n.count;
  p.k = k.count;
  return p;
}

/// The fast kernels also need a multiple of 8 values in a padded row, so the last few get a product of their
/// own. Some kernels take only so many matrices at once.
std::vector<StridedGemm> parts_of(const StridedGemm& p) {
  constexpr Index kMostMatrices = 1 << 15;
  const auto body = [](Index extent) { return Range{0, extent - extent % 8}; };
  const auto tail = [](Index extent) { return Range{extent - extent % 8, extent % 8}; };
  const auto is_padded = [](Index width, Index stride) {
    return stride != width && stride == padded_width(width);
  };
  const Range m{0, p.m}, n{0, p.n}, k{0, p.k};
  if (is_padded(p.n, p.result.row_stride)) return {part_of(p, m, body(p.n), k), part_of(p, m, tail(p.n), k)};
  if (p.a.transposed && is_padded(p.m, p.a.row_stride))
    return {part_of(p, body(p.m), n, k), part_of(p, tail(p.m), n, k)};
  if (!p.a.transposed && is_padded(p.k, p.a.row_stride)) {
    // The small term comes first, so that rounding it to the result's dtype loses little.
    std::vector parts{part_of(p, m, n, tail(p.k)), part_of(p, m, n, body(p.k))};
    parts.back().accumulate = true;
    return parts;
  }
  std::vector<StridedGemm> parts;
  for (const Range matrices : Range{0, p.count}.blocks(kMostMatrices)) {
    StridedGemm& part = parts.emplace_back(p);
    part.count = matrices.count;
    part.a.data = p.a.data + matrices.first * p.a.matrix_stride;
    part.b.data = p.b.data + matrices.first * p.b.matrix_stride;
    part.result.data = p.result.data + matrices.first * p.result.matrix_stride;
  }
  return parts;
}

}  // namespace

bool detail::try_vendor_gemm(const StridedGemm& p, ConstFloats bias) {
  if (bias.size() * sizeof(float) > kBiasBytes) return false;
  const std::vector<StridedGemm> parts = bias.empty() ? parts_of(p) : std::vector{p};
  std::vector<const MatmulPlan*> plans;
  for (const StridedGemm& part : parts) {
    if (!plans.emplace_back(&plan_of(part, bias))->has_algorithm()) return false;
  }
  for (std::size_t i = 0; i < parts.size(); ++i) plans[i]->run(parts[i], bias);
  return true;
}

void detail::device_gemm(const Gemm& p) { strided_gemm(with_strides(p)); }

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
    check_cublas(cublasLtGetProperty(part, &number), "cublasLtGetProperty");
    return number;
  };
  return fmt::format("cuBLAS {}.{}.{}", loaded(MAJOR_VERSION), loaded(MINOR_VERSION), loaded(PATCH_LEVEL));
}

}  // namespace codistill
