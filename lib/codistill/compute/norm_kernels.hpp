#pragma once

#include "codistill/compute/channel_sums.hpp"
#include "codistill/compute/window.hpp"

// Batch norm and group norm of tensors [batch, positions, channels]. The two differ only in the values over
// which they take means. Once those are known, with one coefficient for each sample and channel,
//   y = x · scale + shift, and grad_x = grad_y · scale + x · x_factor + offset.
namespace codistill {

/// Each is [batch, channels]. With a batch of 1, they hold for all samples.
struct NormCoefficients {
  static constexpr Index kArrays = 4;

  /// In kArrays · batch · channels floats.
  NormCoefficients(ChannelShape of, Floats memory)
      : shape(of),
        mean(part(memory, 0)),
        inverse_std(part(memory, 1)),
        scale(part(memory, 2)),
        shift(part(memory, 3)) {}

  ChannelShape shape;
  Floats mean, inverse_std, scale, shift;

 private:
  Floats part(Floats memory, Index number) const {
    return memory.subspan({number * shape.batch * shape.channels, shape.batch * shape.channels});
  }
};

/// The defaults are PyTorch's.
struct NormOptions {
  double epsilon = 1e-5;
  double momentum = 0.1;  ///< The batch's share in the running statistics.
};

/// Each tensor is [channels].
struct NormParameters : NormOptions {
  ConstFloats weight, bias;
  Floats running_mean, running_var;  ///< Only batch norm has them.
};

/// From the result of ChannelSums::sum_over_batch for the moments. It also updates any running statistics.
void batch_norm_coefficients(Doubles moments, const NormParameters& parameters, const NormCoefficients& out);
/// From the running statistics.
void running_norm_coefficients(const NormParameters& parameters, const NormCoefficients& out);
/// From ChannelSums::of_samples for the moments.
void group_norm_coefficients(Doubles moments, Index groups, const NormParameters& parameters,
                             const NormCoefficients& out);

/// Max pooling that follows a norm, and what it saves for each output. Both are empty in inference.
struct FusedPool {
  Window window;
  Floats taps;
  TypedSpan inputs;  ///< The x that won.
};

/// y = max(x · scale + shift, floor), and then the pooling, if there is one. A floor of 0 makes it a ReLU.
void normalize(const NormCoefficients& coefficients, float floor, const FusedPool* pool, ConstTypedSpan x,
               TypedSpan y);

/// Turns the sums of grad · x of each sample into those of grad · (x - mean) · inverse_std. Over the batch,
/// the two sums are then the gradients of the bias and of the weight.
void standardize_sums(const NormCoefficients& coefficients, Doubles sums);

/// grad_x = grad_y · scale + x · x_factor + offset. Each is [batch, channels].
struct NormBackwardFactors {
  Floats x_factor, offset;
};

/// From those sums, over the batch and for each sample respectively.
void batch_norm_backward_factors(Doubles sums, ConstFloats weight, const NormCoefficients& coefficients,
                                 NormBackwardFactors out);
void group_norm_backward_factors(Doubles sums, Index groups, ConstFloats weight,
                                 const NormCoefficients& coefficients, NormBackwardFactors out);

/// With a pool, ChannelSums::add_gradients has zeroed the values of `grad_y` that the floor stops.
void normalize_backward(const NormCoefficients& coefficients, NormBackwardFactors factors, float floor,
                        const FusedPool* pool, ConstTypedSpan x, ConstTypedSpan grad_y, TypedSpan grad_x,
                        bool accumulate);

}  // namespace codistill
