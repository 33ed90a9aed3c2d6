#include "codistill/compute/gemm.hpp"
#include "codistill/nn/onnx_builder.hpp"
#include "codistill/nn/ops.hpp"

namespace codistill {
namespace {

/// y[rows, out] = x[rows, in] · weightᵀ + bias, and then the epilogue, which shares the bias's kernel.
class Linear final : public Operator {
 public:
  Linear(bool is_transposed, bool has_bias) : is_transposed_(is_transposed), has_bias_(has_bias) {}

  const char* name() const override { return "linear"; }
  Autocast autocast() const override { return {.compute = Autocast::bfloat16, .converts_output = true}; }

  Saves saves(const Shape& output_shape) const override {
    Saves saves = epilogue_.saves(output_shape);
    saves.inputs_if_trained = true;
    return saves;
  }

  /// For a float32 output's gradient, which the products take in bfloat16.
  Index workspace_size(const WorkspaceQuery& query) const override {
    const bool rounds = query.is_training && query.output_dtype != query.input_dtype;
    return rounds ? Workspace::floats_for(query.output_size, query.input_dtype) : 0;
  }

  void forward(const OperatorCall& call) const override {
    const ConstTensor& x = call.inputs[0];
    const Operand weight{call.parameters[0].data(), !is_transposed_};
    gemm({x.rows(), call.output.width(), x.width(), {x.data()}, weight, call.output.data()});
    if (!has_bias_) return;
    add_bias_and_activate(epilogue_.activation, call.parameters[1].floats(), call.output, call.saved);
    epilogue_.apply_dropout(call);
  }

  void backward(const OperatorCall& call, const Gradients& gradients) const override {
    const ConstTensor& x = call.inputs[0];
    const Index in = x.width(), out = call.output.width();
    const Gradient& grad_weight = gradients.parameters[0];
    const Gradient& grad_x = gradients.inputs[0];

    epilogue_.backward(call, gradients.output);
    ConstTypedPointer grad_y = gradients.output.data();
    if (grad_y.dtype() != x.dtype()) {
      const TypedSpan rounded = Workspace(call.workspace).take(gradients.output.size(), x.dtype());
      cast(gradients.output, rounded);
      grad_y = rounded.data();
    }
    Gemm of_weight = is_transposed_ ? Gemm{in, out, x.rows(), {x.data(), true}, {grad_y}}
                                    : Gemm{out, in, x.rows(), {grad_y, true}, {x.data()}};
    of_weight.result = grad_weight.values.data();
    of_weight.accumulate = grad_weight.accumulate;
    if (!grad_weight.values.empty()) gemm(of_weight);
    if (has_bias_)
      sum_columns(gradients.output, gradients.parameters[1].values.floats(),
                  gradients.parameters[1].accumulate);
    if (grad_x.values.empty()) return;
    const Operand weight{call.parameters[0].data(), is_transposed_};
    gemm({x.rows(), in, out, {grad_y}, weight, grad_x.values.data(), grad_x.accumulate});
  }

  std::string to_onnx(OnnxBuilder& onnx) const override {
    const Index in = onnx.input_shape().back(), out = onnx.output_shape().back();
    std::string weight = onnx.parameter(0, is_transposed_ ? Shape{in, out} : Shape{out, in});
    if (onnx.input_shape().size() == 1 && has_bias_)
      return onnx.add("Gemm", {onnx.input(), weight, onnx.parameter(1, {out})},
                      {{"transB", Index{is_transposed_ ? 0 : 1}}});
    if (!is_transposed_) weight = onnx.add("Transpose", {weight}, {{"perm", Shape{1, 0}}});
    const std::string product = onnx.add("MatMul", {onnx.input(), weight});
    return has_bias_ ? onnx.add("Add", {product, onnx.parameter(1, {out})}) : product;
  }

  bool fuse(const Operator& next) override { return has_bias_ && epilogue_.fuse(next); }

 private:
  bool is_transposed_, has_bias_;
  Epilogue epilogue_;
};

}  // namespace

Value linear(const std::string& name, const Value& x, Index out_features, const LinearOptions& options) {
  const Index in_features = x.shape.back();
  const bool is_normal = options.std_dev > 0;
  const auto uniform = uniform_initializer(static_cast<double>(in_features));
  const Shape weight_shape =
      options.transposed ? Shape{in_features, out_features} : Shape{out_features, in_features};
  std::vector<Parameter> parameters{{{name + ".weight", weight_shape},
                                     Parameter::trained,
                                     is_normal ? normal_initializer(options.std_dev) : uniform}};
  if (options.bias)
    parameters.push_back({{name + ".bias", {out_features}},
                          Parameter::trained,
                          is_normal ? constant_initializer(0) : uniform});
  return linear(x, parameters, options.transposed);
}

Value linear(const Value& x, const std::vector<Parameter>& parameters, bool is_transposed) {
  Shape shape = x.shape;
  shape.back() = element_count(parameters[0].shape) / x.shape.back();
  return x.graph->add(std::make_unique<Linear>(is_transposed, parameters.size() > 1), {x}, shape, parameters);
}

}  // namespace codistill
