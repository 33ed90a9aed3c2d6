#include <dlfcn.h>

#include <utility>
#include <vector>

#include "codistill/compute/gemm.hpp"
#include "codistill/core/device.hpp"

// Chooses among a CPU's forms of a matrix product.
namespace codistill {
namespace {

void float_gemm(const detail::FloatGemm& p) {
  if (!detail::try_sparse_gemm(p) && !detail::try_dense_gemm(p)) detail::vendor_gemm(p);
}

/// Copies these rows and columns of a matrix whose rows have `width` values, and returns the copy.
float* widened(ConstTypedPointer matrix, Index width, Range rows, Range columns,
               std::vector<float>& scratch) {
  scratch.resize(std::max<std::size_t>(scratch.size(), rows.count * columns.count));
  matrix.visit([&](const auto* values) {
    for (Index r = 0; r < rows.count; ++r)
      std::copy_n(values + (rows.first + r) * width + columns.first, columns.count,
                  &scratch[r * columns.count]);
  });
  return scratch.data();
}

/// For a CPU that cannot multiply bfloat16. Blocks are converted to float32, so the products are the same.
void emulate_gemm(const detail::BFloat16Gemm& p) {
  constexpr Index kBlock = 1024;
  thread_local std::vector<float> a_scratch, b_scratch, sums;
  for (const Range rows : Range{0, p.m}.blocks(kBlock)) {
    for (const Range columns : Range{0, p.n}.blocks(kBlock)) {
      float* result = widened(p.result, p.n, rows, columns, sums);
      for (const Range ks : Range{0, p.k}.blocks(kBlock)) {
        const float* a =
            widened(p.a.data, p.lda(), p.a.transposed ? ks : rows, p.a.transposed ? rows : ks, a_scratch);
        const float* b = widened(p.b.data, p.ldb(), p.b.transposed ? columns : ks,
                                 p.b.transposed ? ks : columns, b_scratch);
        float_gemm({rows.count,
                    columns.count,
                    ks.count,
                    {a, p.a.transposed},
                    {b, p.b.transposed},
                    result,
                    p.accumulate || ks.first > 0});
      }
      p.result.visit([&](auto* values) {
        for (Index r = 0; r < rows.count; ++r)
          std::copy_n(result + r * columns.count, columns.count,
                      values + (rows.first + r) * p.n + columns.first);
      });
    }
  }
}

}  // namespace

// Which threading runtime a library brought is known only once it is loaded.
void detail::limit_library_threads() {
  thread_local bool is_limited = false;
  if (std::exchange(is_limited, true)) return;
  for (const char* name : {"omp_set_num_threads", "openblas_set_num_threads", "MKL_Set_Num_Threads"}) {
    if (void* setter = dlsym(RTLD_DEFAULT, name)) reinterpret_cast<void (*)(int)>(setter)(Device::threads());
  }
}

void detail::device_gemm(const Gemm& p) {
  if (detail::try_few_rows_gemm(p)) return;
  detail::limit_library_threads();
  if (p.a.data.dtype() == DType::float32) {
    return float_gemm({p.m,
                       p.n,
                       p.k,
                       {p.a.data.as<float>(), p.a.transposed},
                       {p.b.data.as<float>(), p.b.transposed},
                       p.result.as<float>(),
                       p.accumulate});
  }
  const detail::BFloat16Gemm typed{p.m,
                                   p.n,
                                   p.k,
                                   {p.a.data.as<BFloat16>(), p.a.transposed},
                                   {p.b.data.as<BFloat16>(), p.b.transposed},
                                   p.result,
                                   p.accumulate};
  if (!detail::try_dense_gemm(typed) && !detail::try_vendor_gemm(typed)) emulate_gemm(typed);
}

}  // namespace codistill
