#pragma once

#include "codistill/compute/metric_kernels.hpp"
#include "codistill/core/tensor.hpp"

// Sums over the positions of tensors [batch, positions, channels]. They are in float64, because a channel of
// a batch can have a billion values, and a variance is the small difference of two such sums.
namespace codistill {

struct ChannelShape {
  Index batch, positions, channels;
};

/// Two sums for each channel, in a workspace.
class ChannelSums {
 public:
  /// The floats that it takes.
  static Index workspace_size(ChannelShape shape);

  ChannelSums(ChannelShape shape, Floats workspace);

  /// The sums of x and of x².
  void add_moments(ConstTypedSpan x);
  /// The sums of grad and of grad · x. First, each gradient becomes 0 unless x · scale + shift is above
  /// `floor`. Scales and shifts are [batch, channels].
  void add_gradients(TypedSpan grad, ConstTypedSpan x, ConstFloats scale, ConstFloats shift, float floor);

  /// [batch, 2, channels]
  Doubles of_samples() const { return of_samples_; }
  /// Adds those up: [2, channels], and then the number of values in each sum, at `positions` for each sample.
  Doubles sum_over_batch(Index positions = 1);

 private:
  void add_up_tiles();

  ChannelShape shape_;
  Index tiles_;  ///< A sample's positions are cut into so many, which are summed side by side.
  Doubles of_batch_, of_samples_, of_tiles_;
};

/// to = (or +=) from.
void store_sums(DeviceSpan<const double> from, Floats to, bool accumulate);

}  // namespace codistill
