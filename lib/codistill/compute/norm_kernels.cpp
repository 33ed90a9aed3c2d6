#include "codistill/compute/norm_kernels.hpp"

#include <cmath>

#include "codistill/compute/detail/loops.hpp"

namespace codistill {
namespace {

struct MeanAndVariance {
  KOKKOS_FORCEINLINE_FUNCTION static MeanAndVariance of(double sum, double squares, double count) {
    const double mean = sum / count;
    const double variance = squares / count - mean * mean;
    return {mean, variance < 0 ? 0 : variance};
  }

  double mean, variance;
};

/// NormCoefficients as a kernel sees them. `at` is an index in [batch, channels].
struct CoefficientTable {
  explicit CoefficientTable(const NormCoefficients& of, const NormOptions& options = {})
      : epsilon(options.epsilon),
        mean(of.mean.data()),
        inverse_std(of.inverse_std.data()),
        scale(of.scale.data()),
        shift(of.shift.data()) {}

  KOKKOS_FORCEINLINE_FUNCTION void set(Index at, MeanAndVariance moments, float weight, float bias) const {
    mean[at] = static_cast<float>(moments.mean);
    inverse_std[at] = 1 / std::sqrt(static_cast<float>(moments.variance + epsilon));
    scale[at] = weight * inverse_std[at];
    shift[at] = static_cast<float>(bias - moments.mean * scale[at]);
  }

  /// From the means of weight · grad, and of that times the standardised x.
  KOKKOS_FORCEINLINE_FUNCTION void set_backward_factors(Index at, double of_grad, double of_product,
                                                        float* x_factor, float* offset) const {
    const double inverse = inverse_std[at];
    x_factor[at] = static_cast<float>(-inverse * inverse * of_product);
    offset[at] = static_cast<float>(-inverse * of_grad - static_cast<double>(x_factor[at]) * mean[at]);
  }

  double epsilon;
  float *mean, *inverse_std, *scale, *shift;
};

}  // namespace

void batch_norm_coefficients(Doubles moments, const NormParameters& parameters, const NormCoefficients& out) {
  const Index channels = out.shape.channels;
  const CoefficientTable table(out, parameters);
  const double* sums = moments.data();
  const float *weight = parameters.weight.data(), *bias = parameters.bias.data();
  float *running_mean = parameters.running_mean.data(), *running_var = parameters.running_var.data();
  const double momentum = parameters.momentum;
  const auto set = KOKKOS_LAMBDA(Index n, Index c) {
    table.set(n * channels + c, MeanAndVariance::of(sums[c], sums[channels + c], sums[2 * channels]),
              weight[c], bias[c]);
  };
  // One row of coefficients shares the launch of the running statistics.
  const bool shares_launch = out.shape.batch == 1 && !parameters.running_mean.empty();
  if (!shares_launch) detail::for_each("batch norm coefficients", out.shape.batch, channels, set);
  detail::for_each(
      "running statistics", parameters.running_mean.size(), KOKKOS_LAMBDA(Index c) {
        if (shares_launch) set(0, c);
        const double count = sums[2 * channels];
        if (count < 2) return;  // The last batch of an epoch may be too small to have a variance.
        const auto batch = MeanAndVariance::of(sums[c], sums[channels + c], count);
        const double unbiased = batch.variance * count / (count - 1);
        running_mean[c] = static_cast<float>(running_mean[c] + momentum * (batch.mean - running_mean[c]));
        running_var[c] = static_cast<float>(running_var[c] + momentum * (unbiased - running_var[c]));
      });
}

void running_norm_coefficients(const NormParameters& parameters, const NormCoefficients& out) {
  const Index channels = out.shape.channels;
  const CoefficientTable table(out, parameters);
  const float *weight = parameters.weight.data(), *bias = parameters.bias.data();
  const float *mean = parameters.running_mean.data(), *variance = parameters.running_var.data();
  detail::for_each(
      "running norm coefficients", out.shape.batch, channels, KOKKOS_LAMBDA(Index n, Index c) {
        table.set(n * channels + c, {mean[c], variance[c]}, weight[c], bias[c]);
      });
}

void group_norm_coefficients(Doubles moments, Index groups, const NormParameters& parameters,
                             const NormCoefficients& out) {
  const Index channels = out.shape.channels;
  const auto count =
      static_cast<double>(out.shape.positions) * static_cast<double>(channels) / static_cast<double>(groups);
  const CoefficientTable table(out, parameters);
  const double* sums = moments.data();
  const float *weight = parameters.weight.data(), *bias = parameters.bias.data();
  detail::launch(
      "group norm coefficients", out.shape.batch * groups, KOKKOS_LAMBDA(Index item) {
        const Index n = item / groups;
        const Range group = Range{0, channels}.share(item % groups, groups);
        double sum = 0, squares = 0;
        for (Index c = group.first; c < group.end(); ++c) {
          sum += sums[2 * n * channels + c];
          squares += sums[(2 * n + 1) * channels + c];
        }
        const auto of_group = MeanAndVariance::of(sum, squares, count);
        for (Index c = group.first; c < group.end(); ++c)
          table.set(n * channels + c, of_group, weight[c], bias[c]);
      });
}

void standardize_sums(const NormCoefficients& coefficients, Doubles sums) {
  const Index channels = coefficients.shape.channels;
  const CoefficientTable table(coefficients);
  double* sum = sums.data();
  detail::for_each(
      "standardize sums", coefficients.shape.batch, channels, KOKKOS_LAMBDA(Index n, Index c) {
        const Index at = n * channels + c;
        double& product = sum[(2 * n + 1) * channels + c];
        product = (product - table.mean[at] * sum[2 * n * channels + c]) * table.inverse_std[at];
      });
}

void batch_norm_backward_factors(Doubles sums, ConstFloats weight, const NormCoefficients& coefficients,
                                 NormBackwardFactors out) {
  const Index channels = coefficients.shape.channels;
  const CoefficientTable table(coefficients);
  const double* sum = sums.data();
  const float* weights = weight.data();
  float *x_factor = out.x_factor.data(), *offset = out.offset.data();
  detail::for_each(
      "batch norm backward factors", coefficients.shape.batch, channels, KOKKOS_LAMBDA(Index n, Index c) {
        const double factor = weights[c] / sum[2 * channels];
        table.set_backward_factors(n * channels + c, factor * sum[c], factor * sum[channels + c], x_factor,
                                   offset);
      });
}

void group_norm_backward_factors(Doubles sums, Index groups, ConstFloats weight,
                                 const NormCoefficients& coefficients, NormBackwardFactors out) {
  const Index channels = coefficients.shape.channels;
  const auto count = static_cast<double>(coefficients.shape.positions) * static_cast<double>(channels) /
                     static_cast<double>(groups);
  const CoefficientTable table(coefficients);
  const double* sum = sums.data();
  const float* weights = weight.data();
  float *x_factor = out.x_factor.data(), *offset = out.offset.data();
  detail::launch(
      "group norm backward factors", coefficients.shape.batch * groups, KOKKOS_LAMBDA(Index item) {
        const Index n = item / groups;
        const Range group = Range{0, channels}.share(item % groups, groups);
        double of_grad = 0, of_product = 0;
        for (Index c = group.first; c < group.end(); ++c) {
          of_grad += weights[c] * sum[2 * n * channels + c];
          of_product += weights[c] * sum[(2 * n + 1) * channels + c];
        }
        for (Index c = group.first; c < group.end(); ++c)
          table.set_backward_factors(n * channels + c, of_grad / count, of_product / count, x_factor, offset);
      });
}

}  // namespace codistill
