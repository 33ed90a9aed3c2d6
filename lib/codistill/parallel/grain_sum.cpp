#include "codistill/parallel/grain_sum.hpp"

#include <bit>

namespace codistill {

GrainSum::GrainSum(const BatchPartition& partition, int rank, Index gradient_size) : partition_(partition) {
  for (const PartialGradient& partial : partition.partials()) {
    while (partial.rank == rank && Index{1} << stack_.size() < partial.grains.count)
      stack_.emplace_back("gradients of grains", gradient_size);
  }
}

// Each set bit is a sum that waits.
std::uint64_t GrainSum::earlier_grains(const MicroBatch& micro_batch) const {
  return partition_.grains() > 0 ? micro_batch.grain - partition_.partials()[micro_batch.partial].grains.first
                                 : 0;
}

Floats GrainSum::buffer_for(const MicroBatch& micro_batch, Floats partial) const {
  return level(std::popcount(earlier_grains(micro_batch)), partial);
}

void GrainSum::add(const MicroBatch& micro_batch, Floats partial) const {
  const std::uint64_t earlier = earlier_grains(micro_batch);
  const int top = std::popcount(earlier);
  for (int depth = top; depth > (micro_batch.ends_partial ? 0 : top - std::countr_one(earlier)); --depth)
    add_elements(level(depth - 1, partial), level(depth, partial));
}

}  // namespace codistill
