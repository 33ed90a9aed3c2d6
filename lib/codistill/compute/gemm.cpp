#include "codistill/compute/gemm.hpp"

#include <dlfcn.h>

#include <utility>
#include <vector>

#include "codistill/compute/detail/loops.hpp"
#include "codistill/core/device.hpp"

namespace codistill {
namespace {

/// One thread for each element of `count` results.
template <class Sum, class T, class Result>
void plain_gemm(const char* label, const Gemm& problem, const T* a_values, Result* results, Index count) {
  const BasicGemm<const T*, Result*> p{problem.m,
                                       problem.n,
                                       problem.k,
                                       {a_values, problem.a.transposed},
                                       {problem.b.data.as<T>(), problem.b.transposed},
                                       results,
                                       problem.accumulate};
  detail::for_each(
      label, count * p.m, p.n, KOKKOS_LAMBDA(Index row, Index j) {
        const Index i = row % p.m;
        const T *a = p.a.data + row / p.m * p.m * p.k, *b = p.b.data + row / p.m * p.k * p.n;
        Sum sum = 0;
        for (Index k = 0; k < p.k; ++k)
          sum += static_cast<Sum>(a[p.a.transposed ? k * p.m + i : i * p.k + k]) *
                 b[p.b.transposed ? j * p.k + k : k * p.n + j];
        Result& result = p.result[row * p.n + j];
        result = static_cast<float>(sum) + (p.accumulate ? static_cast<float>(result) : 0);
      });
}

template <class Sum>
void plain_gemm(const char* label, const Gemm& p, Index count) {
  p.a.data.visit(
      [&](auto* a) { p.result.visit([&](auto* result) { plain_gemm<Sum>(label, p, a, result, count); }); });
}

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

void gemm(const Gemm& p) {
  detail::limit_library_threads();
  if (p.m == 0 || p.n == 0) return;
  if (p.k == 0) return p.accumulate ? void() : zero(TypedSpan(p.result, p.m * p.n));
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

void batched_gemm(const Gemm& p, Index count) {
  // One plain launch on a GPU, since a launch for each matrix would cost more than its arithmetic.
  if (!detail::device_is_host()) return plain_gemm<float>("batched gemm", p, count);
  for (Index i = 0; i < count; ++i) {
    gemm({p.m,
          p.n,
          p.k,
          {p.a.data + i * p.m * p.k, p.a.transposed},
          {p.b.data + i * p.k * p.n, p.b.transposed},
          p.result + i * p.m * p.n,
          p.accumulate});
  }
}

void reference_gemm(const Gemm& p) { plain_gemm<double>("reference gemm", p, 1); }

}  // namespace codistill
