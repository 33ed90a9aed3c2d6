#include "codistill/compute/metric_kernels.hpp"

#include "codistill/compute/detail/element_losses.hpp"
#include "codistill/compute/detail/loops.hpp"
#include "codistill/compute/detail/reductions.hpp"
#include "codistill/compute/detail/softmax.hpp"

namespace codistill {
namespace {

template <class T>
void sum_bits(DeviceSpan<const T> values, DeviceSpan<std::uint64_t> total) {
  const T* value = values.data();
  detail::sum_into(
      "checksum", values.size(), total.data(), KOKKOS_LAMBDA(Index i) {
        // An odd factor loses no bit, and one that depends on the index detects swapped values.
        const std::uint32_t factor = (2 * static_cast<std::uint32_t>(i) + 1) * 0x9E3779B1U;
        return std::uint64_t{factor} * detail::to_bits(value[i]);
      });
}

template <class Function>
void sum_losses_of(ConstFloats outputs, ConstFloats targets, Index width, Doubles total) {
  const float *z = outputs.data(), *target = targets.data();
  const double share = 1 / static_cast<double>(width);
  detail::sum_into(
      "sum losses", outputs.size(), total.data(), KOKKOS_LAMBDA(Index i) {
        // A square may be too large for a float.
        const double error = z[i] - target[i];
        const double loss = std::is_same_v<Function, detail::SquaredDifference>
                                ? error * error
                                : Function::value(z[i], target[i], 1);
        return detail::counts(target[i]) ? loss * share : 0;
      });
}

}  // namespace

void sum_values(DeviceSpan<const double> values, Doubles total) {
  const double* value = values.data();
  detail::sum_into(
      "sum values", values.size(), total.data(), KOKKOS_LAMBDA(Index i) { return value[i]; });
}

void checksum(ConstTypedSpan values, DeviceSpan<std::uint64_t> total) {
  values.visit([&](auto typed) { sum_bits(typed, total); });
}

void sum_squares_by_chunk(ConstFloats buffer, Range range, Doubles sums) {
  const float* value = buffer.data();
  double* sum = sums.data();
  const Index first = range.first;
  const Index end = range.end();
  detail::for_each_row(
      "sum squares", sums.size(), kNormChunk, KOKKOS_LAMBDA(const detail::Row& chunk) {
        const Index boundary = (first / kNormChunk + chunk.index()) * kNormChunk;
        const Index start = boundary < first ? first : boundary;
        const Index count = (boundary + kNormChunk < end ? boundary + kNormChunk : end) - start;
        const float* own = value + start;
        const double total =
            chunk.first(count).sum([&](Index i) { return static_cast<double>(own[i]) * own[i]; });
        chunk.once([&] { sum[chunk.index()] = total; });
      });
}

void count_labels(Classes classes, Doubles total) {
  const std::int32_t* label = classes.data();
  detail::sum_into(
      "count labels", classes.size(), total.data(),
      KOKKOS_LAMBDA(Index r) { return label[r] != kNoTarget ? 1 : 0; });
}

void count_targets(ConstFloats targets, Index width, Doubles total) {
  const float* target = targets.data();
  double* sum = total.data();
  detail::sum_into(
      "count targets", targets.size(), sum,
      KOKKOS_LAMBDA(Index i) { return detail::counts(target[i]) ? 1 : 0; });
  detail::for_each(
      "count in rows", 1, KOKKOS_LAMBDA(Index) { *sum /= static_cast<double>(width); });
}

void sum_class_losses(ConstFloats log_p, Classes classes, Index width, Doubles total) {
  const float* log = log_p.data();
  const std::int32_t* label = classes.data();
  detail::sum_into(
      "sum class losses", classes.size(), total.data(),
      KOKKOS_LAMBDA(Index r) { return label[r] != kNoTarget ? -log[r * width + label[r]] : 0; });
}

void sum_element_losses(TaskLoss loss, ConstFloats outputs, ConstFloats targets, Index width, Doubles total) {
  detail::visit_element_loss(
      loss, [&]<class Function>(Function) { sum_losses_of<Function>(outputs, targets, width, total); });
}

void sum_scaled_errors(ConstFloats outputs, ConstFloats targets, ConstFloats factors, Doubles total) {
  const float *z = outputs.data(), *target = targets.data(), *factor = factors.data();
  const Index width = factors.size();
  detail::sum_into(
      "sum scaled errors", outputs.size(), total.data(), KOKKOS_LAMBDA(Index i) {
        const double error = z[i] - target[i];
        return detail::counts(target[i]) ? error * error * factor[i % width] : 0;
      });
}

// A Row's width is an int, which a batch of evaluation stays far below.
void add_overlaps(Classes choices, Classes classes, DeviceSpan<Overlap> overlaps) {
  const std::int32_t *choice = choices.data(), *label = classes.data();
  Overlap* overlap = overlaps.data();
  detail::for_each_row(
      "count overlaps", overlaps.size(), classes.size(), KOKKOS_LAMBDA(const detail::Row& row) {
        const auto own = static_cast<std::int32_t>(row.index());
        const double both = row.sum([&](Index i) { return choice[i] == own && label[i] == own ? 1 : 0; });
        const double predicted =
            row.sum([&](Index i) { return choice[i] == own && label[i] != kNoTarget ? 1 : 0; });
        const double actual = row.sum([&](Index i) { return label[i] == own ? 1 : 0; });
        row.once([&] { overlap[own].add({both, predicted, actual}); });
      });
}

void add_overlaps(ConstFloats logits, ConstFloats targets, Index stride, DeviceSpan<Overlap> overlaps) {
  const float *z = logits.data(), *target = targets.data();
  Overlap* overlap = overlaps.data();
  const Index labels = overlaps.size();
  detail::for_each_row(
      "count overlaps of labels", labels, targets.size() / labels, KOKKOS_LAMBDA(const detail::Row& row) {
        const auto at = [&](Index i) { return (i / stride * labels + row.index()) * stride + i % stride; };
        const double both = row.sum([&](Index i) { return z[at(i)] > 0 && target[at(i)] >= 0.5F ? 1 : 0; });
        const double predicted =
            row.sum([&](Index i) { return z[at(i)] > 0 && detail::counts(target[at(i)]) ? 1 : 0; });
        const double actual = row.sum([&](Index i) { return target[at(i)] >= 0.5F ? 1 : 0; });
        row.once([&] { overlap[row.index()].add({both, predicted, actual}); });
      });
}

void argmax(ConstFloats logits, Index width, DeviceSpan<std::int32_t> choices) {
  const float* logit = logits.data();
  std::int32_t* choice = choices.data();
  detail::for_each_row(
      "choose classes", logits.size() / width, width, KOKKOS_LAMBDA(const detail::Row& row) {
        const float* own = logit + row.index() * width;
        const float largest = row.max([&](Index c) { return own[c]; });
        const int best = row.find([&](Index c) { return own[c] == largest; });
        row.once([&] { choice[row.index()] = best < width ? best : 0; });  // A row of NaNs has no largest.
      });
}

void count_matches(Classes choices, Classes classes, Doubles total) {
  const std::int32_t* choice = choices.data();
  const std::int32_t* label = classes.data();
  detail::sum_into(
      "count matches", classes.size(), total.data(),
      KOKKOS_LAMBDA(Index r) { return choice[r] == label[r] ? 1 : 0; });
}

void count_matches(ConstFloats logits, ConstFloats targets, Index width, Doubles total) {
  const float *z = logits.data(), *target = targets.data();
  const double share = 1 / static_cast<double>(width);
  detail::sum_into(
      "count matching labels", targets.size(), total.data(),
      KOKKOS_LAMBDA(Index i) { return (z[i] > 0 ? target[i] >= 0.5F : target[i] < 0.5F) ? share : 0; });
}

void count_disagreements(Classes choices, Classes classes, int count, Doubles total) {
  const std::int32_t *choice = choices.data(), *label = classes.data();
  const Index rows = choices.size() / count;
  detail::sum_into(
      "count disagreements", rows, total.data(), KOKKOS_LAMBDA(Index r) {
        int differs = 0;
        for (int part = 1; part < count; ++part) differs |= choice[part * rows + r] != choice[r] ? 1 : 0;
        return label[r] != kNoTarget ? differs : 0;
      });
}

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

void mean_of_logits(ConstFloats logits, int count, Floats out) {
  const Index size = logits.size() / count;
  const float* logit = logits.data();
  float* mean = out.data();
  detail::for_each(
      "mean of logits", size, KOKKOS_LAMBDA(Index i) {
        float yes = 0, no = 0;
        for (int part = 0; part < count; ++part) {
          yes += detail::sigmoid(logit[part * size + i]);
          no += detail::sigmoid(-logit[part * size + i]);
        }
        mean[i] = detail::logarithm(yes) - detail::logarithm(no);
      });
}

}  // namespace codistill
