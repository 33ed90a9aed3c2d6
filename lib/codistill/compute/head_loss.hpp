#pragma once

#include "codistill/compute/loss_kernels.hpp"

namespace codistill {

/// Logits as a head's matrix product leaves them.
struct HeadLogits {
  Range rows;        ///< Those of the batch that they are for.
  TypedSpan values;  ///< [rows, stride], in either dtype.
  Index width, stride;
};

/// loss_and_gradient() for a plain cross-entropy, without weights or distillation. The logits of a large
/// vocabulary are most of the memory that a step moves, and this reads them twice and writes them once.
void cross_entropy_in_place(const HeadLogits& logits, DeviceSpan<const std::int32_t> classes,
                            float label_smoothing, DeviceSpan<RowLoss> sums, float scale, Index step);

}  // namespace codistill
