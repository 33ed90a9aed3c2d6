#include "codistill/compute/prediction_kernels.hpp"

#include "codistill/compute/detail/loops.hpp"
#include "codistill/compute/detail/softmax.hpp"

namespace codistill {

using detail::exponential;

void log_softmax(ConstFloats logits, Index width, float temperature, Floats logs) {
  const float* z = logits.data();
  float* log = logs.data();
  detail::for_each_row(
      "log softmax", logits.size() / width, width, KOKKOS_LAMBDA(const detail::Row& row) {
        const detail::Softmax p(row, z + row.index() * width, temperature);
        row.for_each([&](Index c) { log[row.index() * width + c] = p.log_probability(c); });
      });
}

void log_mean_exp(ConstFloats logs, int count, Floats out, Floats scratch) {
  const Index size = logs.size() / count;
  copy(logs.first(size), out);
  if (count == 1) return;
  float* largest = out.data();
  float* sum = scratch.data();
  for (int part = 1; part < count; ++part) {
    const float* log = logs.data() + part * size;
    detail::for_each(
        "largest logarithm", size,
        KOKKOS_LAMBDA(Index i) { largest[i] = log[i] > largest[i] ? log[i] : largest[i]; });
  }
  zero(scratch.first(size));
  for (int part = 0; part < count; ++part) {
    const float* log = logs.data() + part * size;
    detail::for_each(
        "sum exponentials", size, KOKKOS_LAMBDA(Index i) { sum[i] += exponential(log[i] - largest[i]); });
  }
  const auto parts = static_cast<float>(count);
  detail::for_each(
      "logarithm of the mean", size,
      KOKKOS_LAMBDA(Index i) { largest[i] += detail::logarithm(sum[i] / parts); });
}

void mean_of(ConstFloats values, int count, Floats out) {
  const Index size = values.size() / count;
  const auto parts = static_cast<float>(count);
  float* mean = out.data();
  zero(out.first(size));
  for (int part = 0; part < count; ++part) {
    const float* value = values.data() + part * size;
    detail::for_each(
        "mean", size, KOKKOS_LAMBDA(Index i) { mean[i] += value[i] / parts; });
  }
}

}  // namespace codistill
