#include <cmath>
#include <optional>
#include <stdexcept>

#include "codistill/compute/norm_kernels.hpp"
#include "codistill/nn/onnx_builder.hpp"
#include "codistill/nn/ops.hpp"

namespace codistill {
namespace {

/// Batch norm or group norm, and the ReLU and the max pooling that follow it. These three are bound by
/// memory, so they share one pass, and nothing between them is stored. Other activations are bound by
/// arithmetic.
class Norm final : public Operator {
 public:
  /// No groups make it a batch norm.
  Norm(const Shape& shape, Index groups, NormOptions options)
      : channels_(shape.back()),
        positions_(element_count(shape) / channels_),
        groups_(groups),
        options_(options) {}

  const char* name() const override { return "norm"; }
  Autocast autocast() const override { return {Autocast::widest}; }

  Saves saves(const Shape& output_shape) const override {
    return {.inputs = true,
            .extra = NormCoefficients::kArrays * channels_ + (pool_ ? 2 * element_count(output_shape) : 0)};
  }

  Index workspace_size(const WorkspaceQuery& query) const override {
    return coefficients_size(query.batch) +
           ChannelSums::workspace_size({query.batch, std::max(positions_, output_positions()), channels_});
  }

  void forward(const OperatorCall& call) const override {
    const NormCoefficients coefficients = coefficients_of(call);
    NormParameters parameters{options_, call.parameters[0].floats(), call.parameters[1].floats()};
    ChannelSums sums = sums_of(call, positions_);
    if (groups_ > 0) {
      sums.add_moments(call.inputs[0]);
      group_norm_coefficients(sums.of_samples(), groups_, parameters, coefficients);
    } else {
      if (!call.is_recomputing || has_frozen_statistics_) {
        parameters.running_mean = call.parameters[2].floats();
        parameters.running_var = call.parameters[3].floats();
      }
      if (call.is_training && !has_frozen_statistics_) {
        sums.add_moments(call.inputs[0]);
        batch_norm_coefficients(over_team(call, sums.sum_over_batch()), parameters, coefficients);
      } else {
        running_norm_coefficients(parameters, coefficients);
      }
    }
    const std::optional<FusedPool> pool = pool_of(call);
    normalize(coefficients, floor_, pool ? &*pool : nullptr, call.inputs[0], call.output);
  }

  void backward(const OperatorCall& call, const Gradients& gradients) const override {
    const NormCoefficients coefficients = coefficients_of(call);
    const std::optional<FusedPool> pool = pool_of(call);
    // Only the inputs that won the pooling have a gradient, so the sums need no others.
    ChannelSums sums = sums_of(call, output_positions());
    sums.add_gradients(gradients.output, pool ? ConstTypedSpan(pool->inputs) : ConstTypedSpan(call.inputs[0]),
                       coefficients.scale, coefficients.shift, floor_, pool.has_value());
    standardize_sums(coefficients, sums.of_samples());
    const Doubles totals = sums.sum_over_batch();
    sums.store(gradients.parameters[1].as_sums(), gradients.parameters[0].as_sums());

    const Index size = call.batch * channels_;
    const NormBackwardFactors factors{call.workspace.first(size), call.workspace.subspan({size, size})};
    if (groups_ > 0) {
      group_norm_backward_factors(sums.of_samples(), groups_, call.parameters[0].floats(), coefficients,
                                  factors);
    } else if (has_frozen_statistics_) {
      zero(call.workspace.first(2 * size));
    } else {
      batch_norm_backward_factors(over_team(call, totals), call.parameters[0].floats(), coefficients,
                                  factors);
    }
    const Gradient& grad_x = gradients.inputs[0];
    normalize_backward(coefficients, factors, floor_, pool ? &*pool : nullptr, call.inputs[0],
                       gradients.output, grad_x.values, grad_x.accumulate);
  }

  std::string to_onnx(OnnxBuilder& onnx) const override {
    Shape shape = onnx.input_shape();
    const Index rank = std::ssize(shape);
    const std::string x = onnx.channels_first(onnx.input(), rank);
    const auto epsilon = static_cast<float>(options_.epsilon);
    if (groups_ == 0) {
      std::vector<std::string> inputs{x};
      for (int i = 0; i < 4; ++i) inputs.push_back(onnx.parameter(i, {channels_}));
      const auto kept = static_cast<float>(1 - options_.momentum);
      return onnx.channels_last(
          onnx.add("BatchNormalization", inputs, {{"epsilon", epsilon}, {"momentum", kept}}), rank);
    }
    // GroupNormalization came after the opset that is written.
    std::rotate(shape.begin(), shape.end() - 1, shape.end());
    const Shape grouped{groups_, channels_ / groups_ * positions_};
    const auto all = [&](float value) { return onnx.floats(std::vector(groups_, value), {groups_}); };
    std::string y = onnx.add("InstanceNormalization", {onnx.reshape(x, shape, grouped), all(1), all(0)},
                             {{"epsilon", epsilon}});
    Shape by_channel(rank, 1);
    by_channel[0] = channels_;
    y = onnx.add("Mul", {onnx.reshape(y, grouped, shape), onnx.parameter(0, by_channel)});
    return onnx.channels_last(onnx.add("Add", {y, onnx.parameter(1, by_channel)}), rank);
  }

  bool fuse(const Operator& next) override {
    const Epilogue* pointwise = next.as_pointwise();
    if (pointwise != nullptr && pointwise->activation == Activation::relu &&
        pointwise->dropout_probability == 0) {
      floor_ = 0;  // A ReLU and a max pooling may be taken in either order.
      return true;
    }
    const Window* window = next.as_max_pool();
    if (window == nullptr || pool_ || window->inputs().size() != positions_) return false;
    pool_ = *window;
    return true;
  }

  BatchNeeds batch_needs() const override {
    const bool uses_batch = groups_ == 0 && !has_frozen_statistics_;
    return {.has_batch_statistics = uses_batch, .least_rows = uses_batch && positions_ == 1 ? 2 : 1};
  }

  bool keeps_gradient() const override { return !pool_; }
  void freeze_statistics() override { has_frozen_statistics_ = true; }

 private:
  Index output_positions() const { return pool_ ? pool_->outputs().size() : positions_; }
  Index coefficients_size(Index batch) const { return NormCoefficients::kArrays * batch * channels_; }

  ChannelShape shape_of(const OperatorCall& call, Index positions) const {
    const ChannelShape shape{call.batch, positions, channels_};
    return groups_ > 0 ? shape : shape.for_batch_totals();
  }

  NormCoefficients coefficients_of(const OperatorCall& call) const {
    return {shape_of(call, positions_), call.is_training ? call.saved.floats() : call.workspace};
  }

  ChannelSums sums_of(const OperatorCall& call, Index positions) const {
    const Index taken = coefficients_size(call.batch);
    return {shape_of(call, positions), call.workspace.subspan({taken, call.workspace.size() - taken}),
            shape_of(call, positions_).positions};
  }

  std::optional<FusedPool> pool_of(const OperatorCall& call) const {
    if (!pool_) return std::nullopt;
    if (!call.is_training) return FusedPool{*pool_};
    const Range taps{coefficients_size(call.batch), call.batch * call.output.sample_size()};
    const Floats saved = call.saved.floats();
    return FusedPool{
        *pool_, saved.subspan(taps), {{saved.data() + taps.end(), call.output.dtype()}, taps.count}};
  }

  static Doubles over_team(const OperatorCall& call, Doubles sums) {
    if (call.sum_over_team) call.sum_over_team(sums);
    return sums;
  }

  Index channels_, positions_, groups_;
  NormOptions options_;
  float floor_ = -INFINITY;
  bool has_frozen_statistics_ = false;
  std::optional<Window> pool_;
};

Parameter per_channel(const std::string& name, const Value& x, Parameter::Role role, float value) {
  return {{name, {x.shape.back()}}, role, constant_initializer(value)};
}

}  // namespace

Value norm(const Value& x, Index groups, NormOptions options, std::vector<Parameter> parameters) {
  if (groups == 0) parameters[3].is_variance = true;
  return x.graph->add(std::make_unique<Norm>(x.shape, groups, options), {x}, x.shape, parameters);
}

Value batch_norm(const std::string& name, const Value& x) {
  return norm(x, 0, {},
              {per_channel(name + ".weight", x, Parameter::trained, 1),
               per_channel(name + ".bias", x, Parameter::trained, 0),
               per_channel(name + ".running_mean", x, Parameter::statistic, 0),
               per_channel(name + ".running_var", x, Parameter::statistic, 1)});
}

Value group_norm(const std::string& name, const Value& x, Index groups) {
  if (groups < 1 || x.shape.back() % groups != 0)
    throw std::logic_error("the groups of a norm must divide its channels");
  return norm(x, groups, {},
              {per_channel(name + ".weight", x, Parameter::trained, 1),
               per_channel(name + ".bias", x, Parameter::trained, 0)});
}

}  // namespace codistill
