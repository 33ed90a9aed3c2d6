#pragma once

#include "codistill/compute/layer_kernels.hpp"
#include "codistill/compute/metric_kernels.hpp"
#include "codistill/core/tensor.hpp"

// Sums over the positions of tensors [batch, positions, channels]. They are in float64, because a channel of
// a batch can have a billion values, and a variance is the small difference of two such sums.
namespace codistill {

struct ChannelShape {
  /// For sums that are needed only over the whole batch. A GPU then takes it as one long sample.
  ChannelShape for_batch_totals() const;

  Index batch, positions, channels;
};

/// Two sums for each channel, in a workspace.
class ChannelSums {
 public:
  /// The floats that it takes.
  static Index workspace_size(ChannelShape shape);

  /// Each sample counts for `counted_positions` in sum_over_batch().
  ChannelSums(ChannelShape shape, Floats workspace, Index counted_positions = 1);

  /// The sums of x and of x².
  void add_moments(ConstTypedSpan x);
  /// The sums of grad and of grad · x, where a gradient counts as 0 unless x · scale + shift is above
  /// `floor`. With `writes_zeros` it also becomes 0. Scales and shifts are [batch, channels].
  void add_gradients(TypedSpan grad, ConstTypedSpan x, ConstFloats scale, ConstFloats shift, float floor,
                     bool writes_zeros);

  /// [batch, 2, channels]
  Doubles of_samples() const { return of_samples_; }
  /// Adds those up: [2, channels], and then the count of the batch.
  Doubles sum_over_batch();
  /// Follows that.
  void store(SumTarget first, SumTarget second = {}) const;

 private:
  void add_up_tiles();

  ChannelShape shape_;
  Index tiles_;  ///< A sample's positions are cut into so many, which are summed side by side.
  double count_;
  bool is_one_tile_;  ///< Its sums are then those of the batch, which saves a GPU a launch.
  Doubles of_batch_, of_samples_, of_tiles_;
};

}  // namespace codistill
