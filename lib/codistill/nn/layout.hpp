#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "codistill/core/device_memory.hpp"

namespace codistill {

struct TensorSpec {
  std::string name;
  Shape shape;

  bool operator==(const TensorSpec&) const = default;
};

/// Where a model's tensors lie in the flat buffers, and which part of them each rank of a team owns.
///
/// Whole layers form buckets, which are reduced one at a time. A bucket is padded with zeros so that it
/// divides into equal slices. A rank's slices, one after another, are its shard, for which it keeps the
/// optimizer's state. Tensors that are not trained follow the last bucket. Tensors and slices begin at
/// multiples of 16 bytes.
class ParameterLayout {
 public:
  static constexpr Index kBucketSize = 1 << 18;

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

  /// Takes each layer's tensors. Layers are joined until a bucket has `bucket_size` elements. The size of
  /// each slice is a multiple of `slice_unit`.
  ParameterLayout(const std::vector<std::vector<TensorSpec>>& layers, int ranks,
                  Index bucket_size = kBucketSize, Index slice_unit = 1,
                  const std::vector<TensorSpec>& buffers = {});

  /// With the padding. It divides into equal, aligned parts for the ranks.
  Index size() const { return size_; }
  Index shard_size() const { return buckets_.back().range.end() / ranks_; }
  Index slice_unit() const { return slice_unit_; }
  /// Without the padding: the values that are trained, and all values.
  Index parameter_count() const { return count_values(trained_); }
  Index value_count() const { return count_values(tensors_.size()); }
  const std::vector<Entry>& tensors() const { return tensors_; }
  const std::vector<Bucket>& buckets() const { return buckets_; }

  /// Whether the tensors that are not trained count as one more bucket, at the end of a longer shard.
  enum Extent { trained, with_buffers };
  /// Where those tensors lie, with their padding.
  Range buffers() const { return {buckets_.back().range.end(), size_ - buckets_.back().range.end()}; }

  /// One for each tensor, in their order.
  std::vector<Slice> parts_of(int rank, Extent extent = trained) const;
  /// One for each bucket: the rank's whole slice, with any padding in it.
  std::vector<Slice> slices_of(int rank, Extent extent = trained) const;

  /// XXH3-64 of the tensors in order, without the padding.
  std::uint64_t hash(ConstFloats weights) const;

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
