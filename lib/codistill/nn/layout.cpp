#include "codistill/nn/layout.hpp"

#include <numeric>

namespace codistill {

ParameterLayout::ParameterLayout(const std::vector<std::vector<TensorSpec>>& layers, int ranks,
                                 BucketOptions options, const std::vector<TensorSpec>& statistics)
    : ranks_(ranks), slice_unit_(std::lcm(options.slice_unit, options.alignment)) {
  const auto append = [&](const std::vector<TensorSpec>& specs) {
    for (const TensorSpec& spec : specs) {
      tensors_.push_back({spec, {size_, element_count(spec.shape)}});
      size_ += divide_up(tensors_.back().range.count, options.alignment) * options.alignment;
    }
  };
  const auto pad = [&] { size_ = divide_up(size_, ranks * slice_unit_) * ranks * slice_unit_; };
  Bucket bucket;
  for (const auto& layer : layers) {
    append(layer);
    ++bucket.layers.count;
    if (size_ - bucket.range.first < options.bucket_size && &layer != &layers.back()) continue;
    pad();
    bucket.range.count = size_ - bucket.range.first;
    buckets_.push_back(bucket);
    bucket = {{size_, 0}, {bucket.layers.end(), 0}};
  }
  trained_ = tensors_.size();
  append(statistics);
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
  if (extent == with_statistics) add(statistics());
  return slices;
}

}  // namespace codistill
