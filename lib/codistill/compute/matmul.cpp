#include "codistill/compute/matmul.hpp"

#include <dlfcn.h>

#include "codistill/compute/detail/loops.hpp"
#include "codistill/compute/detail/pairwise.hpp"
#include "codistill/core/device.hpp"

namespace codistill {
namespace {

// Left alone, a library starts a thread for each core of the node in every rank. Which threading runtime it
// brought is known only once it is loaded.
bool limit_library_threads() {
  for (const char* name : {"omp_set_num_threads", "openblas_set_num_threads", "MKL_Set_Num_Threads"}) {
    if (void* setter = dlsym(RTLD_DEFAULT, name)) reinterpret_cast<void (*)(int)>(setter)(Device::threads());
  }
  return true;
}

}  // namespace

void multiply(const Product& product) {
  [[maybe_unused]] thread_local const bool limited = limit_library_threads();
  if (product.rows == 0 || product.columns == 0) return;
  if (product.depth == 0) {
    if (!product.accumulate) zero(Floats(product.result, product.rows * product.columns));
  } else if (!detail::multiply_without_vendor(product)) {
    detail::vendor_multiply(product);
  }
}

void multiply_plainly(const Product& product) {
  const Product p = product;
  const Index grain_depth = p.grain_depth > 0 ? p.grain_depth : std::max<Index>(p.depth, 1);
  const Index grains = divide_up(p.depth, grain_depth);
  detail::launch(
      "plain product", p.rows * p.columns, KOKKOS_LAMBDA(Index item) {
        const Index i = item / p.columns;
        const Index j = item % p.columns;
        const auto add_grain = [&](Index grain, float* total) {
          double sum = 0;
          for (Index k = grain * grain_depth; k < (grain + 1) * grain_depth && k < p.depth; ++k) {
            sum += static_cast<double>(p.a.data[p.a.transposed ? k * p.rows + i : i * p.depth + k]) *
                   p.b.data[p.b.transposed ? j * p.depth + k : k * p.columns + j];
          }
          *total = static_cast<float>(sum);
        };
        float sum = 0;
        detail::sum_pairwise<1>(grains, 1, &sum, add_grain);
        p.result[item] = p.accumulate ? p.result[item] + sum : sum;
      });
}

}  // namespace codistill
