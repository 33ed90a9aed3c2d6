#include "codistill/optim/norms.hpp"

namespace codistill {

SquaredNorms::SquaredNorms(const ParameterLayout& layout, int rank, Index buffers, SumOverTeam sum_over_team)
    : in_order_(layout.slice_unit() % kNormChunk == 0), sum_over_team_(std::move(sum_over_team)) {
  const std::vector<ParameterLayout::Slice> parts = layout.parts_of(rank);
  for (std::size_t i = 0; i < parts.size(); ++i) {
    const Range all = chunks_of(layout.tensors()[i].range);
    const Range own = parts[i].range.count > 0 ? chunks_of(parts[i].range) : Range{all.first, 0};
    tensors_.push_back({parts[i].range, {chunks_, all.count}, {chunks_ + own.first - all.first, own.count}});
    chunks_ += all.count;
  }
  chunk_sums_ = {"sums of chunks", buffers * chunks_};
  norms_ = {"norms", buffers * std::ssize(tensors_)};
}

Doubles SquaredNorms::of(std::initializer_list<ConstFloats> buffers) {
  const Index count = std::ssize(buffers);
  const auto sums_of = [&](Index buffer) { return chunk_sums_.subspan({buffer * chunks_, chunks_}); };
  const Doubles sums = chunk_sums_.first(count * chunks_);
  if (in_order_) zero(sums);
  for (Index buffer = 0; buffer < count; ++buffer) {
    for (const Chunks& tensor : tensors_) {
      sum_squares_by_chunk(std::data(buffers)[buffer], tensor.own_range,
                           sums_of(buffer).subspan(tensor.own_chunks));
    }
  }
  // Each sum is 0 on all ranks but one, so no order of adding them changes a bit.
  if (in_order_) sum_over_team_(sums);
  Index filled = 0;
  for (const Chunks& tensor : tensors_) {
    for (Index buffer = 0; buffer < count; ++buffer) {
      sum_values(sums_of(buffer).subspan(in_order_ ? tensor.chunks : tensor.own_chunks),
                 norms_.subspan({filled++, 1}));
    }
  }
  if (!in_order_) sum_over_team_(norms_.first(filled));
  return norms_.first(filled);
}

}  // namespace codistill
