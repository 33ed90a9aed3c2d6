#include "codistill/compute/own_loss_kernels.hpp"

#include "codistill/compute/detail/element_losses.hpp"
#include "codistill/compute/detail/loops.hpp"
#include "codistill/compute/detail/reductions.hpp"

namespace codistill {

void prepare_own_loss(const Batch& batch, float ignored, bool are_weighted, Floats labels, Floats weights) {
  if (batch.rows == 0) return;
  const Index copies = batch.has_unlabelled ? 2 : 1;
  const Index width = (batch.classes.size() + batch.targets.size()) / (batch.rows / copies);
  const bool has_classes = !batch.classes.empty();
  const std::int32_t* classes = batch.classes.data();
  const float* targets = batch.targets.data();
  const float* given = are_weighted && !batch.weights.empty() ? batch.weights.data() : nullptr;
  float *all = labels.data(), *weight = weights.data();
  detail::for_each_row(
      "labels of a loss", batch.rows, width, KOKKOS_LAMBDA(const detail::Row& row) {
        const Index source = row.index() / copies, first = source * width;
        const auto counts = [&](Index c) {
          return has_classes ? classes[first + c] != kNoTarget : detail::counts(targets[first + c]);
        };
        const bool has_label = row.find(counts) < width && row.index() % copies == 0;
        row.for_each([&](Index c) {
          all[row.index() * width + c] = !counts(c)    ? ignored
                                         : has_classes ? static_cast<float>(classes[first + c])
                                                       : targets[first + c];
        });
        row.once([&] { weight[row.index()] = !has_label ? 0 : given != nullptr ? given[source] : 1; });
      });
}

void apply_own_loss(const SampleLosses& losses, double scale, bool accumulate, Index step,
                    DeviceSpan<RowLoss> sums, Floats outputs) {
  const Index samples = losses.values.size();
  if (samples == 0) return;
  const Index width = outputs.size() / samples;
  const float *value = losses.values.data(), *weight = losses.weights.data(),
              *gradient = losses.gradients.data();
  float* out = outputs.data();
  RowLoss* sum = sums.data();
  detail::for_each(
      "own loss", samples, KOKKOS_LAMBDA(Index r) {
        if (weight[r] == 0) return;
        sum[r].task += static_cast<double>(weight[r]) * value[r];
        if (value[r] * 0 != 0 && sum[r].steps_until_non_finite == 0) sum[r].steps_until_non_finite = step + 1;
      });
  const auto factor = static_cast<float>(scale);
  detail::for_each(
      "gradient of an own loss", samples, width, KOKKOS_LAMBDA(Index r, Index c) {
        const Index i = r * width + c;
        out[i] = (accumulate ? out[i] : 0) + (weight[r] == 0 ? 0 : factor * weight[r] * gradient[i]);
      });
}

void sum_own_losses(const SampleLosses& losses, DeviceSpan<double> totals) {
  const float *value = losses.values.data(), *weight = losses.weights.data();
  detail::sum_into(
      "sum own losses", losses.values.size(), totals.data(),
      KOKKOS_LAMBDA(Index r) { return weight[r] == 0 ? 0.0 : static_cast<double>(weight[r]) * value[r]; });
  detail::sum_into(
      "count samples", losses.values.size(), totals.data() + 1, KOKKOS_LAMBDA(Index r) { return weight[r]; });
}

}  // namespace codistill
