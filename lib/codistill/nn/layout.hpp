#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "codistill/nn/parameter.hpp"

namespace codistill {

struct BucketOptions {
  Index slice_unit = 1;              ///< The size of each slice is a multiple of it.
  Index bucket_size = 1 << 18;       ///< Layers are joined until a bucket has so many elements.
  Index alignment = kAlignedFloats;  ///< Tensors and slices begin at multiples of it.
};

/// Where a model's tensors lie in the flat buffers, and which part of them each rank of a team owns.
///
/// Whole layers form buckets, which are reduced one at a time. A bucket is padded with zeros so that it
/// divides into equal slices. A rank's slices, one after another, are its shard, for which it keeps the
/// optimizer's state. Running statistics follow the last bucket. Frozen parameters are in no flat buffer.
class ParameterLayout {
 public:
  struct Entry : TensorSpec {
    Range range;
  };
  struct Bucket {
    Range range;
    Range layers;
    Range slice(int rank, int ranks) const { return range.share(rank, ranks); }
  };
  /// What one rank owns of one tensor. It may be empty.
  struct Slice {
    Range range;        ///< In the flat buffers.
    Range in_shard;     ///< In the rank's shard.
    Index in_tensor{};  ///< The first element's number in the tensor.
  };

  /// Takes each layer's trained tensors.
  ParameterLayout(const std::vector<std::vector<TensorSpec>>& layers, int ranks, BucketOptions options = {},
                  const std::vector<TensorSpec>& statistics = {});

  /// With the padding. It divides into equal, aligned parts for the ranks.
  Index size() const { return size_; }
  Index shard_size() const { return buckets_.back().range.end() / ranks_; }
  Index slice_unit() const { return slice_unit_; }
  /// Without the padding: the values that are trained, and all values.
  Index parameter_count() const { return count_values(trained_); }
  Index value_count() const { return count_values(tensors_.size()); }
  const std::vector<Entry>& tensors() const { return tensors_; }
  const std::vector<Bucket>& buckets() const { return buckets_; }

  /// Whether the running statistics count as one more bucket, at the end of a longer shard.
  enum Extent { trained, with_statistics };
  /// Where they lie, with their padding.
  Range statistics() const { return {buckets_.back().range.end(), size_ - buckets_.back().range.end()}; }

  /// One for each tensor, in their order.
  std::vector<Slice> parts_of(int rank, Extent extent = trained) const;
  /// One for each bucket: the rank's whole slice, with any padding in it.
  std::vector<Slice> slices_of(int rank, Extent extent = trained) const;

 private:
  Index count_values(std::size_t tensors) const;

  int ranks_;
  Index size_ = 0;
  std::size_t trained_ = 0;
  Index slice_unit_;
  std::vector<Entry> tensors_;
  std::vector<Bucket> buckets_;
};

}  // namespace codistill
