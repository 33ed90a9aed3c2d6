#include <cmath>
#include <stdexcept>

#include "codistill/compute/channel_sums.hpp"
#include "codistill/compute/convolution.hpp"
#include "codistill/nn/onnx_builder.hpp"
#include "codistill/nn/ops.hpp"

namespace codistill {
namespace {

/// A convolution. With a bias, the epilogue follows in the kernel that adds it. A transposed convolution is
/// the gradient of another's input, so it runs the same passes with x and y exchanged.
class Conv final : public Operator {
 public:
  Conv(const Convolution& shape, bool has_bias, bool is_transposed)
      : shape_(shape), has_bias_(has_bias), is_transposed_(is_transposed) {}

  const char* name() const override { return "convolution"; }
  bool multiplies_by_weight() const override { return true; }
  Autocast autocast() const override { return {Autocast::bfloat16}; }

  Saves saves(const Shape& output_shape) const override {
    Saves saves = epilogue_.saves(output_shape);
    saves.inputs_if_trained = true;
    return saves;
  }

  Index workspace_size(const WorkspaceQuery& query) const override {
    const Index batch = query.batch;
    const bool is_training = query.is_training;
    Convolution p = shape_;
    p.batch = batch;
    p.dtype = query.input_dtype;
    return std::max(convolution_workspace(p, is_training || is_transposed_) +
                        (is_training ? Workspace::floats_for(separate_gradient(batch), p.dtype) : 0),
                    has_bias_ && is_training ? ChannelSums::workspace_size(output_channels(batch)) : 0);
  }

  std::vector<Form> forms(const WorkspaceQuery& query) const override {
    Convolution p = shape_;
    p.batch = query.batch;
    p.dtype = query.input_dtype;
    std::vector<Form> of_passes;
    for (const auto pass : {Convolution::forward, Convolution::backward_data, Convolution::backward_weight}) {
      p.pass = pass;
      if (query.is_training || pass == (is_transposed_ ? Convolution::backward_data : Convolution::forward))
        of_passes.push_back(convolution_form(p));
    }
    return of_passes;
  }

  void forward(const OperatorCall& call) const override {
    run(call, is_transposed_ ? Convolution::backward_data : Convolution::forward, {}, {call.output},
        call.workspace);
    if (!has_bias_) return;
    add_bias_and_activate(epilogue_.activation, call.parameters[1].floats(), call.output, call.saved);
    epilogue_.apply_dropout(call);
  }

  void backward(const OperatorCall& call, const Gradients& gradients) const override {
    epilogue_.backward(call, gradients.output);
    if (has_bias_ && !gradients.parameters[1].values.empty()) {
      ChannelSums sums(output_channels(call.batch).for_batch_totals(), call.workspace);
      sums.add_moments(gradients.output);
      sums.sum_over_batch();
      sums.store(gradients.parameters[1].as_sums());
    }
    if (!gradients.parameters[0].values.empty())
      run(call, Convolution::backward_weight, gradients.output, gradients.parameters[0], call.workspace);
    const Gradient& grad_x = gradients.inputs[0];
    if (grad_x.values.empty()) return;
    if (!is_transposed_)
      return run(call, Convolution::backward_data, gradients.output, grad_x, call.workspace);
    Workspace workspace(call.workspace);
    const TypedSpan apart = workspace.take(grad_x.values.size(), grad_x.values.dtype());
    run(call, Convolution::forward, gradients.output, {apart}, workspace.remainder());
    grad_x.store(apart);
  }

  std::string to_onnx(OnnxBuilder& onnx) const override {
    Shape weight{shape_.out_channels, shape_.in_channels / shape_.groups};
    for (const WindowAxis& axis : onnx.axes_of(shape_.window)) weight.push_back(axis.kernel);
    const Index channels = output_channels(1).channels;
    std::vector<std::string> parameters{onnx.parameter(0, weight)};
    if (has_bias_) parameters.push_back(onnx.parameter(1, {channels}));
    return onnx.sliding(is_transposed_ ? "ConvTranspose" : "Conv", shape_.window, channels, parameters,
                        {{"group", shape_.groups}}, is_transposed_);
  }

  bool fuse(const Operator& next) override { return has_bias_ && epilogue_.fuse(next); }

 private:
  ChannelShape output_channels(Index batch) const {
    if (is_transposed_) return {batch, shape_.window.inputs().size(), shape_.in_channels};
    return {batch, shape_.window.outputs().size(), shape_.out_channels};
  }

  /// A forward pass cannot add to its result, so the gradient that it computes goes through the workspace.
  Index separate_gradient(Index batch) const {
    return is_transposed_ ? batch * shape_.window.outputs().size() * shape_.out_channels : 0;
  }

  void run(const OperatorCall& call, Convolution::Pass pass, ConstTypedSpan grad_y, const Gradient& result,
           Floats workspace) const {
    Convolution p = shape_;
    p.batch = call.batch;
    p.dtype = call.output.dtype();
    p.pass = pass;
    p.x = is_transposed_ ? grad_y : ConstTypedSpan(call.inputs[0]);
    p.weight = call.parameters[0];
    p.y = is_transposed_ ? ConstTypedSpan(call.inputs[0]) : grad_y;
    p.result = result.values;
    p.accumulate = result.accumulate;
    p.workspace = workspace;
    convolve(p);
  }

  Convolution shape_;
  bool has_bias_, is_transposed_;
  Epilogue epilogue_;
};

}  // namespace

Value conv(const std::string& name, const Value& x, Index out_channels, const WindowOptions& sliding,
           const ConvOptions& options) {
  const Index in_channels = x.shape.back();
  if (in_channels % options.groups != 0 || out_channels % options.groups != 0)
    throw std::logic_error("the groups of a convolution must divide its channels");
  Shape weight_shape{out_channels, in_channels / options.groups};
  weight_shape.resize(1 + x.shape.size(), sliding.kernel);
  const double taps = std::pow(sliding.kernel, x.shape.size() - 1);
  const auto uniform = uniform_initializer(static_cast<double>(weight_shape[1]) * taps);
  const auto normal = normal_initializer(std::sqrt(2 / (static_cast<double>(out_channels) * taps)));
  std::vector<Parameter> parameters{
      {{name + ".weight", weight_shape}, Parameter::trained, options.kaiming_normal ? normal : uniform}};
  if (options.bias) parameters.push_back({{name + ".bias", {out_channels}}, Parameter::trained, uniform});
  return conv(x, sliding.over(x.shape), out_channels, options.groups, parameters);
}

Value conv(const Value& x, const Window& window, Index out_channels, Index groups,
           const std::vector<Parameter>& parameters) {
  const Convolution shape{window, x.shape.back(), out_channels, groups};
  return x.graph->add(std::make_unique<Conv>(shape, parameters.size() > 1, false), {x},
                      shape_on(window.outputs(), x.shape, out_channels), parameters);
}

Value conv_transpose(const Value& x, const Window& window, Index out_channels, Index groups,
                     const std::vector<Parameter>& parameters) {
  const Convolution shape{window, out_channels, x.shape.back(), groups};
  return x.graph->add(std::make_unique<Conv>(shape, parameters.size() > 1, true), {x},
                      shape_on(window.inputs(), x.shape, out_channels), parameters);
}

}  // namespace codistill
