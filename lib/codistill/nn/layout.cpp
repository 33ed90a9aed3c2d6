#include "codistill/nn/layout.hpp"

#include <numeric>

#include "codistill/core/hash.hpp"

namespace codistill {

ParameterLayout::ParameterLayout(const std::vector<std::vector<TensorSpec>>& layers, int ranks,
                                 Index bucket_size, Index slice_unit, const std::vector<TensorSpec>& buffers)
    : ranks_(ranks), slice_unit_(std::lcm(slice_unit, kAlignedFloats)) {
  const auto append = [&](const std::vector<TensorSpec>& specs) {
    for (const TensorSpec& spec : specs) {
      tensors_.push_back({spec, {size_, element_count(spec.shape)}});
      size_ += aligned_size(tensors_.back().range.count);
    }
  };
  const auto pad = [&] { size_ = divide_up(size_, ranks * slice_unit_) * ranks * slice_unit_; };
  Bucket bucket;
  for (const auto& layer : layers) {
    append(layer);
    ++bucket.layers.count;
    if (size_ - bucket.range.first < bucket_size && &layer != &layers.back()) continue;
    pad();
    bucket.range.count = size_ - bucket.range.first;
    buckets_.push_back(bucket);
    bucket = {{size_, 0}, {bucket.layers.end(), 0}};
  }
  trained_ = tensors_.size();
  append(buffers);
  pad();
}

Index ParameterLayout::count_values(std::size_t tensors) const {
  Index count = 0;
  for (const Entry& tensor : std::span(tensors_).first(tensors)) count += tensor.range.count;
  return count;
}

std::vector<ParameterLayout::Slice> ParameterLayout::parts_of(int rank, Extent extent) const {
  std::vector<Slice> parts;
  const std::vector<Slice> slices = slices_of(rank, extent);
  std::size_t bucket = 0;
  for (const Entry& tensor : std::span(tensors_).first(extent == trained ? trained_ : tensors_.size())) {
    while (bucket < buckets_.size() && tensor.range.first >= buckets_[bucket].range.end()) ++bucket;
    const Slice& slice = slices[bucket];
    const Range range = tensor.range.overlap(slice.range);
    const Range in_shard{slice.in_shard.first + range.first - slice.range.first, range.count};
    parts.push_back(range.count > 0 ? Slice{range, in_shard, range.first - tensor.range.first} : Slice{});
  }
  return parts;
}

std::vector<ParameterLayout::Slice> ParameterLayout::slices_of(int rank, Extent extent) const {
  std::vector<Slice> slices;
  const auto add = [&](Range range) {
    slices.push_back({range.share(rank, ranks_), {range.first / ranks_, range.count / ranks_}});
  };
  for (const Bucket& bucket : buckets_) add(bucket.range);
  if (extent == with_buffers) add(buffers());
  return slices;
}

std::uint64_t ParameterLayout::hash(ConstFloats weights) const {
  Hasher hasher;
  for (const Entry& tensor : tensors_) {
    visit_on_host(weights.subspan(tensor.range), [&](auto values) { hasher.add(std::as_bytes(values)); });
  }
  return hasher.value();
}

}  // namespace codistill
