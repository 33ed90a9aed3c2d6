#include "codistill/compute/layer_norm.hpp"

#include "codistill/nn/onnx_builder.hpp"
#include "codistill/nn/ops.hpp"

namespace codistill {
namespace {

class LayerNorm final : public Operator {
 public:
  LayerNorm(double epsilon, bool is_rms) : epsilon_(epsilon), is_rms_(is_rms) {}

  const char* name() const override { return is_rms_ ? "rms norm" : "layer norm"; }
  Autocast autocast() const override { return {.converts_inputs = true, .converts_output = true}; }

  Saves saves(const Shape& output_shape) const override {
    return {.inputs = true, .extra = 2 * element_count(output_shape) / output_shape.back()};
  }

  void forward(const OperatorCall& call) const override {
    layer_norm_forward(inputs_of(call), epsilon_, call.output);
  }

  void backward(const OperatorCall& call, const Gradients& gradients) const override {
    const Gradient& grad_x = gradients.inputs[0];
    layer_norm_parameter_gradients(inputs_of(call), gradients.output, gradients.parameters[0].as_sums(),
                                   is_rms_ ? SumTarget() : gradients.parameters[1].as_sums());
    layer_norm_input_gradient(inputs_of(call), gradients.output, grad_x.values, grad_x.accumulate);
  }

  std::string to_onnx(OnnxBuilder& onnx) const override {
    if (is_rms_) return Operator::to_onnx(onnx);
    const Shape width{onnx.input_shape().back()};
    return onnx.add("LayerNormalization", {onnx.input(), onnx.parameter(0, width), onnx.parameter(1, width)},
                    {{"epsilon", static_cast<float>(epsilon_)}});
  }

 private:
  LayerNormInputs inputs_of(const OperatorCall& call) const {
    return {call.inputs[0], call.parameters[0].floats(), is_rms_ ? Floats() : call.parameters[1].floats(),
            call.saved.floats()};
  }

  double epsilon_;
  bool is_rms_;
};

}  // namespace

Value layer_norm(const Value& x, double epsilon, const std::vector<Parameter>& parameters) {
  return x.graph->add(std::make_unique<LayerNorm>(epsilon, parameters.size() == 1), {x}, x.shape, parameters);
}

Value rms_norm(const std::string& name, const Value& x, double epsilon) {
  return layer_norm(x, epsilon,
                    {{{name + ".weight", {x.shape.back()}}, Parameter::trained, constant_initializer(1)}});
}

Value layer_norm(const std::string& name, const Value& x) {
  return layer_norm(x, NormOptions().epsilon,
                    {{{name + ".weight", {x.shape.back()}}, Parameter::trained, constant_initializer(1)},
                     {{name + ".bias", {x.shape.back()}}, Parameter::trained, constant_initializer(0)}});
}

}  // namespace codistill
