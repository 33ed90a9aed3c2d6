#pragma once

#include "codistill/parallel/batch_partition.hpp"

namespace codistill {

/// For --reproducible: adds up the gradients of a partial gradient's grains as they come, in the one order
/// that holds for any team: (0 + 1) + (2 + 3), and so on, less those that have no rows. Sums that wait for
/// their partner lie on a stack, whose bottom is the partial gradient.
class GrainSum {
 public:
  /// Without grains it holds nothing, and each micro-batch writes to its partial gradient.
  GrainSum(const BatchPartition& partition, int rank, Index gradient_size);

  /// Where the backward pass writes.
  Floats buffer_for(const MicroBatch& micro_batch, Floats partial) const;
  /// Follows that pass.
  void add(const MicroBatch& micro_batch, Floats partial) const;

 private:
  std::uint64_t earlier_grains(const MicroBatch& micro_batch) const;
  Floats level(int depth, Floats partial) const { return depth == 0 ? partial : Floats(stack_[depth - 1]); }

  const BatchPartition& partition_;
  std::vector<DeviceBuffer<float>> stack_;
};

}  // namespace codistill
