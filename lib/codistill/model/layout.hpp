#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "codistill/core/device_memory.hpp"

namespace codistill {

struct TensorSpec {
  std::string name;
  Shape shape;
};

/// Where a model's tensors lie in the flat buffers, and which part of them each rank of a team owns.
///
/// Whole layers form buckets, which are reduced one at a time. A bucket is padded with zeros so that it
/// divides into equal slices. A rank's slices, one after another, are its shard: all that it keeps of the
/// optimizer's state. Tensors and slices begin at multiples of 16 bytes.
class Layout {
 public:
  static constexpr Index kBucketSize = 1 << 18;

  struct Tensor : TensorSpec {
    Range place;
  };
  struct Bucket {
    Range place;
    Range layers;
    Range slice(int rank, int ranks) const { return place.share(rank, ranks); }
  };
  /// What one rank owns of one tensor. It may be empty.
  struct Part {
    Range place;        ///< In the flat buffers.
    Range in_shard;     ///< In the rank's shard.
    Index in_tensor{};  ///< The first element's number in the tensor.
  };

  /// Takes each layer's tensors. Layers are joined until a bucket has `bucket_size` elements. The size of
  /// each slice is a multiple of `slice_unit`.
  Layout(const std::vector<std::vector<TensorSpec>>& layers, int ranks, Index bucket_size = kBucketSize,
         Index slice_unit = 1);

  Index size() const { return buckets_.back().place.end(); }
  Index shard_size() const { return size() / ranks_; }
  Index slice_unit() const { return slice_unit_; }
  Index parameter_count() const;
  const std::vector<Tensor>& tensors() const { return tensors_; }
  const std::vector<Bucket>& buckets() const { return buckets_; }

  /// One for each tensor, in their order.
  std::vector<Part> parts_of(int rank) const;
  /// One for each bucket: the rank's whole slice, with any padding in it.
  std::vector<Part> slices_of(int rank) const;

  /// XXH3-64 of the tensors in order, without the padding.
  std::uint64_t hash(ConstFloats weights) const;

 private:
  int ranks_;
  Index slice_unit_;
  std::vector<Tensor> tensors_;
  std::vector<Bucket> buckets_;
};

}  // namespace codistill
