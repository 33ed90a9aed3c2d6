#include "codistill/model/layout.hpp"

#include <numeric>

#include "codistill/core/hash.hpp"

namespace codistill {

Layout::Layout(const std::vector<std::vector<TensorSpec>>& layers, int ranks, Index bucket_size,
               Index slice_unit)
    : ranks_(ranks), slice_unit_(std::lcm(slice_unit, kAlignedFloats)) {
  Bucket bucket;
  for (const auto& layer : layers) {
    for (const TensorSpec& spec : layer) {
      tensors_.push_back({spec, {bucket.place.end(), element_count(spec.shape)}});
      bucket.place.count += aligned_size(tensors_.back().place.count);
    }
    ++bucket.layers.count;
    if (bucket.place.count >= bucket_size || &layer == &layers.back()) {
      bucket.place.count = divide_up(bucket.place.count, ranks * slice_unit_) * ranks * slice_unit_;
      buckets_.push_back(bucket);
      bucket = {{bucket.place.end(), 0}, {bucket.layers.end(), 0}};
    }
  }
}

Index Layout::parameter_count() const {
  Index count = 0;
  for (const Tensor& tensor : tensors_) count += tensor.place.count;
  return count;
}

std::vector<Layout::Part> Layout::parts_of(int rank) const {
  std::vector<Part> parts;
  auto bucket = buckets_.begin();
  for (const Tensor& tensor : tensors_) {
    while (tensor.place.first >= bucket->place.end()) ++bucket;
    const Range slice = bucket->slice(rank, ranks_);
    const Range place = tensor.place.overlap(slice);
    const Range in_shard{bucket->place.first / ranks_ + place.first - slice.first, place.count};
    parts.push_back(place.count > 0 ? Part{place, in_shard, place.first - tensor.place.first} : Part{});
  }
  return parts;
}

std::vector<Layout::Part> Layout::slices_of(int rank) const {
  std::vector<Part> slices;
  for (const Bucket& bucket : buckets_) {
    const Range slice = bucket.slice(rank, ranks_);
    slices.push_back({slice, {bucket.place.first / ranks_, slice.count}});
  }
  return slices;
}

std::uint64_t Layout::hash(ConstFloats weights) const {
  Hasher hasher;
  for (const Tensor& tensor : tensors_) {
    visit_on_host(weights.window(tensor.place), [&](auto values) { hasher.add(std::as_bytes(values)); });
  }
  return hasher.value();
}

}  // namespace codistill
