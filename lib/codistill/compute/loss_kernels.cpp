#include "codistill/compute/loss_kernels.hpp"

#include "codistill/compute/detail/loops.hpp"
#include "codistill/compute/detail/math.hpp"

// Rows are often only ten wide, so the costly functions run in passes over the whole matrix, where they
// vectorise.
namespace codistill {

using detail::exponential;

void log_softmax(ConstFloats logits, Index width, float temperature, Floats logs, Floats scratch) {
  const float* z = logits.data();
  float* log = logs.data();
  float* power = scratch.data();
  const Index rows = logits.size() / width;
  const float coldness = 1 / temperature;
  detail::for_each_item(
      "subtract row maximum", rows, KOKKOS_LAMBDA(Index r) {
        float largest = z[r * width];
        for (Index i = r * width + 1; i < (r + 1) * width; ++i) largest = z[i] > largest ? z[i] : largest;
        for (Index i = r * width; i < (r + 1) * width; ++i) log[i] = (z[i] - largest) * coldness;
      });
  detail::for_each(
      "exponentials", logits.size(), KOKKOS_LAMBDA(Index i) { power[i] = exponential(log[i]); });
  detail::for_each_item(
      "normalise rows", rows, KOKKOS_LAMBDA(Index r) {
        double sum = 0;
        for (Index i = r * width; i < (r + 1) * width; ++i) sum += power[i];
        const float log_sum = detail::logarithm(static_cast<float>(sum));
        for (Index i = r * width; i < (r + 1) * width; ++i) log[i] -= log_sum;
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

void cross_entropy_with_classes(ConstFloats log_p, DeviceSpan<const std::int32_t> classes, Index width,
                                float smoothing, LossOutput out) {
  const float* log = log_p.data();
  const std::int32_t* label = classes.data();
  float* term = out.terms.data();
  float* gradient = out.gradient.data();
  const float weight = out.weight;
  const float spread = smoothing / static_cast<float>(width);
  detail::for_each(
      "cross-entropy of every class", log_p.size(), KOKKOS_LAMBDA(Index i) {
        term[i] = -spread * log[i];
        gradient[i] += weight * (exponential(log[i]) - spread);
      });
  detail::for_each_item(
      "cross-entropy of the true class", classes.size(), KOKKOS_LAMBDA(Index r) {
        const Index i = r * width + label[r];
        term[i] -= (1 - smoothing) * log[i];
        gradient[i] -= weight * (1 - smoothing);
      });
}

void squared_error(ConstFloats outputs, ConstFloats targets, Index width, LossOutput out) {
  const float* z = outputs.data();
  const float* target = targets.data();
  float* term = out.terms.data();
  float* gradient = out.gradient.data();
  const float share = 1 / static_cast<float>(width);
  const float weight = 2 * out.weight * share;
  detail::for_each(
      "squared error", outputs.size(), KOKKOS_LAMBDA(Index i) {
        const float error = z[i] - target[i];
        term[i] = error * error * share;
        gradient[i] += weight * error;
      });
}

void cross_entropy_with_peers(ConstFloats log_p, ConstFloats log_q, float temperature, LossOutput out) {
  const float* own = log_p.data();
  const float* peers = log_q.data();
  float* term = out.terms.data();
  float* gradient = out.gradient.data();
  const float weight = out.weight * temperature;
  detail::for_each(
      "cross-entropy with peers", log_p.size(), KOKKOS_LAMBDA(Index i) {
        const float q = exponential(peers[i]);
        term[i] = -temperature * temperature * q * own[i];
        gradient[i] += weight * (exponential(own[i]) - q);
      });
}

void divergence_from_peers(ConstFloats log_p, ConstFloats log_q, Index width, float temperature,
                           LossOutput out) {
  const float* own = log_p.data();
  const float* peers = log_q.data();
  float* term = out.terms.data();
  float* gradient = out.gradient.data();
  const float weight = out.weight / temperature;
  detail::for_each(
      "divergence", log_p.size(), KOKKOS_LAMBDA(Index i) {
        term[i] = temperature * temperature * exponential(own[i]) * (own[i] - peers[i]);
      });
  detail::for_each_item(
      "gradient of the divergence", log_p.size() / width, KOKKOS_LAMBDA(Index r) {
        float loss = 0;
        for (Index i = r * width; i < (r + 1) * width; ++i) loss += term[i];
#pragma omp simd
        for (Index i = r * width; i < (r + 1) * width; ++i) {
          gradient[i] += weight * (term[i] - exponential(own[i]) * loss);
        }
      });
}

}  // namespace codistill
