#pragma once

#include <cstdint>
#include <functional>

#include "codistill/compute/loss_kernels.hpp"

// Reductions whose results stay on the device: each writes the first element of `total`.
namespace codistill {

using Doubles = DeviceSpan<double>;
using Classes = DeviceSpan<const std::int32_t>;

/// Adds the values up over the ranks of the team, in place.
using SumOverTeam = std::function<void(Doubles)>;

void sum_values(DeviceSpan<const double> values, Doubles total);

/// Changes whenever the bits of one value do, and all but certainly when more do. For comparing replicas.
void checksum(ConstTypedSpan values, DeviceSpan<std::uint64_t> total);

/// A flat buffer is cut into chunks at the multiples of this.
constexpr Index kNormChunk = 512;

/// The numbers of the chunks that these elements touch.
constexpr Range chunks_of(Range range) {
  return {range.first / kNormChunk, divide_up(range.end(), kNormChunk) - range.first / kNormChunk};
}

/// For each chunk that `range` touches, the sum of the squares of its values there.
void sum_squares_by_chunk(ConstFloats buffer, Range range, Doubles sums);

// These leave out the labels that do not count.

void count_labels(Classes classes, Doubles total);
/// In rows: each target counts as 1 / width.
void count_targets(ConstFloats targets, Index width, Doubles total);

/// The sum over rows of -log_p[row, class of the row].
void sum_class_losses(ConstFloats log_p, Classes classes, Index width, Doubles total);

/// The sum over rows of the mean loss of their targets.
void sum_element_losses(TaskLoss loss, ConstFloats outputs, ConstFloats targets, Index width, Doubles total);

/// The sum of the squared differences times their columns' `factors`.
void sum_scaled_errors(ConstFloats outputs, ConstFloats targets, ConstFloats factors, Doubles total);

/// How often a class was predicted rightly, was predicted, and was the label.
struct Overlap {
  constexpr void add(const Overlap& more) {
    both += more.both;
    predicted += more.predicted;
    actual += more.actual;
  }

  double both = 0, predicted = 0, actual = 0;
};
/// Adds to those of each class.
void add_overlaps(Classes choices, Classes classes, DeviceSpan<Overlap> overlaps);
/// The same for logits of 0/1 targets, both [..., labels, stride].
void add_overlaps(ConstFloats logits, ConstFloats targets, Index stride, DeviceSpan<Overlap> overlaps);

/// The first largest column of each row.
void argmax(ConstFloats logits, Index width, DeviceSpan<std::int32_t> choices);

void count_matches(Classes choices, Classes classes, Doubles total);
/// For logits of 0/1 targets, counted as count_targets() does.
void count_matches(ConstFloats logits, ConstFloats targets, Index width, Doubles total);

/// The labels on which the `count` arrays of choices, lying one after another, are not all the same.
void count_disagreements(Classes choices, Classes classes, int count, Doubles total);

// From a model's outputs to its predictions, and from those of several models to an ensemble's.

/// logs = log softmax(logits / temperature), both [rows, width].
void log_softmax(ConstFloats logits, Index width, float temperature, Floats logs);

/// The logarithm of the mean of the exponentials of `count` arrays that lie one after another in `logs`.
void log_mean_exp(ConstFloats logs, int count, Floats out, Floats scratch);

/// The mean of `count` arrays that lie one after another in `values`.
void mean_of(ConstFloats values, int count, Floats out);

/// The logit of the mean of their sigmoids.
void mean_of_logits(ConstFloats logits, int count, Floats out);

}  // namespace codistill
