#include "codistill/compute/metric_kernels.hpp"

#include "codistill/compute/detail/loops.hpp"

namespace codistill {

void add_losses(ConstFloats terms, Index step, DeviceSpan<LossTotal> total) {
  const float* term = terms.data();
  LossTotal* running = total.data();
  detail::sum_into(
      "sum losses", terms.size(), &running->latest, KOKKOS_LAMBDA(Index i) { return term[i]; });
  detail::for_each_item(
      "add to the running loss", 1, KOKKOS_LAMBDA(Index) {
        running->sum += running->latest;
        const bool finite = running->latest * 0 == 0;
        if (!finite && running->steps_until_non_finite == 0) running->steps_until_non_finite = step + 1;
      });
}

void sum_values(DeviceSpan<const double> values, Doubles total) {
  const double* value = values.data();
  detail::sum_into(
      "sum values", values.size(), total.data(), KOKKOS_LAMBDA(Index i) { return value[i]; });
}

void sum_squares_by_chunk(ConstFloats buffer, Range place, Doubles sums) {
  const float* value = buffer.data();
  double* sum = sums.data();
  const Index first = place.first;
  const Index end = place.end();
  detail::for_each_item(
      "sum squares", sums.size(), KOKKOS_LAMBDA(Index chunk) {
        const Index start = (first / kNormChunk + chunk) * kNormChunk;
        sum[chunk] = detail::sum_in_order(start < first ? first : start,
                                          start + kNormChunk < end ? start + kNormChunk : end,
                                          [&](Index i) { return static_cast<double>(value[i]) * value[i]; });
      });
}

void sum_class_losses(ConstFloats log_p, Classes classes, Index width, Doubles total) {
  const float* log = log_p.data();
  const std::int32_t* label = classes.data();
  detail::sum_into(
      "sum class losses", classes.size(), total.data(),
      KOKKOS_LAMBDA(Index r) { return -log[r * width + label[r]]; });
}

void sum_squared_errors(ConstFloats outputs, ConstFloats targets, Index width, Doubles total) {
  const float* z = outputs.data();
  const float* target = targets.data();
  const double share = 1 / static_cast<double>(width);
  detail::sum_into(
      "sum squared errors", outputs.size(), total.data(), KOKKOS_LAMBDA(Index i) {
        const double error = z[i] - target[i];
        return error * error * share;
      });
}

void choose_classes(ConstFloats scores, Index width, DeviceSpan<std::int32_t> choices) {
  const float* score = scores.data();
  std::int32_t* choice = choices.data();
  detail::for_each_item(
      "choose classes", scores.size() / width, KOKKOS_LAMBDA(Index r) {
        std::int32_t best = 0;
        for (std::int32_t c = 1; c < width; ++c) {
          best = score[r * width + c] > score[r * width + best] ? c : best;
        }
        choice[r] = best;
      });
}

void count_matches(Classes choices, Classes classes, Doubles total) {
  const std::int32_t* choice = choices.data();
  const std::int32_t* label = classes.data();
  detail::sum_into(
      "count matches", classes.size(), total.data(),
      KOKKOS_LAMBDA(Index r) { return choice[r] == label[r] ? 1 : 0; });
}

void count_disagreements(Classes choices, int count, Doubles total) {
  const std::int32_t* choice = choices.data();
  const Index rows = choices.size() / count;
  detail::sum_into(
      "count disagreements", rows, total.data(), KOKKOS_LAMBDA(Index r) {
        int differs = 0;
        for (int part = 1; part < count; ++part) differs |= choice[part * rows + r] != choice[r] ? 1 : 0;
        return differs;
      });
}

}  // namespace codistill
