#pragma once

#include "codistill/compute/loss_kernels.hpp"

// What comes before and after the graph of a user's own loss, which gives one value for each sample.
namespace codistill {

/// `labels`, [samples, labels of one], gets the batch's classes or targets, with `ignored` in place of one
/// that does not count. `weights`, [samples], gets 0 for a sample of which no label counts, and else 1, or
/// with `are_weighted` its weight.
void prepare_own_loss(const Batch& batch, float ignored, bool are_weighted, Floats labels, Floats weights);

/// Where a sample's weight is 0, its loss and its gradient may be anything.
struct SampleLosses {
  ConstFloats values, weights;  ///< [samples]
  ConstFloats gradients;        ///< [samples, outputs of one]
};

/// Adds the weighted losses to the samples' sums, and writes `scale` times their gradient to `outputs`.
void apply_own_loss(const SampleLosses& losses, double scale, bool accumulate, Index step,
                    DeviceSpan<RowLoss> sums, Floats outputs);

/// Writes the sum of the weighted losses, and that of the weights.
void sum_own_losses(const SampleLosses& losses, DeviceSpan<double> totals);

}  // namespace codistill
