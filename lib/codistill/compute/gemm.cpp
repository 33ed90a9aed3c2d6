#include "codistill/compute/gemm.hpp"

#include <dlfcn.h>

#include <utility>

#include "codistill/compute/detail/loops.hpp"
#include "codistill/compute/detail/pairwise.hpp"
#include "codistill/core/device.hpp"

namespace codistill {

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
  if (p.k == 0) {
    if (!p.accumulate) zero(Floats(p.result, p.m * p.n));
  } else if (!detail::try_sparse_gemm(p) && !detail::try_dense_gemm(p)) {
    detail::vendor_gemm(p);
  }
}

void batched_gemm(const Gemm& p, Index count) {
  if (detail::kDeviceIsHost) {
    Gemm one = p;
    for (Index i = 0; i < count;
         ++i, one.a.data += p.m * p.k, one.b.data += p.k * p.n, one.result += p.m * p.n)
      gemm(one);
    return;
  }
  // One plain launch, since a launch for each matrix would cost more than its arithmetic.
  detail::for_each(
      "batched gemm", count * p.m, p.n, KOKKOS_LAMBDA(Index row, Index j) {
        const Index i = row % p.m;
        const float *a = p.a.data + row / p.m * p.m * p.k, *b = p.b.data + row / p.m * p.k * p.n;
        float sum = p.accumulate ? p.result[row * p.n + j] : 0;
        for (Index k = 0; k < p.k; ++k)
          sum +=
              a[p.a.transposed ? k * p.m + i : i * p.k + k] * b[p.b.transposed ? j * p.k + k : k * p.n + j];
        p.result[row * p.n + j] = sum;
      });
}

void reference_gemm(const Gemm& p) {
  const Index grain_k = p.grain_k > 0 ? p.grain_k : std::max<Index>(p.k, 1);
  const Index grains = divide_up(p.k, grain_k);
  detail::launch(
      "reference gemm", p.m * p.n, KOKKOS_LAMBDA(Index item) {
        const Index i = item / p.n;
        const Index j = item % p.n;
        const auto add_grain = [&](Index grain, float* total) {
          double sum = 0;
          for (Index k = grain * grain_k; k < (grain + 1) * grain_k && k < p.k; ++k) {
            sum += static_cast<double>(p.a.data[p.a.transposed ? k * p.m + i : i * p.k + k]) *
                   p.b.data[p.b.transposed ? j * p.k + k : k * p.n + j];
          }
          *total = static_cast<float>(sum);
        };
        float sum = 0;
        detail::sum_pairwise<1>(grains, 1, &sum, add_grain);
        p.result[item] = p.accumulate ? p.result[item] + sum : sum;
      });
}

}  // namespace codistill
