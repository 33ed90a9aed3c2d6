#include <optional>

#include "codistill/compute/strided_gemm.hpp"
#include "codistill/nn/adapter.hpp"
#include "codistill/nn/onnx_builder.hpp"
#include "codistill/nn/ops.hpp"

namespace codistill {
namespace {

/// y[rows, out] = x[rows, in] · weightᵀ + bias, and then the epilogue. The bias shares a kernel with
/// the product on a GPU, and with the epilogue on a CPU.
class Linear final : public Operator {
 public:
  Linear(Index in, Index out, bool is_transposed, bool has_bias)
      : in_(in), out_(out), is_transposed_(is_transposed), has_bias_(has_bias) {}

  const char* name() const override { return "linear"; }
  Autocast autocast() const override { return {.compute = Autocast::bfloat16, .converts_output = true}; }

  Saves saves(const Shape& output_shape) const override {
    Saves saves = epilogue_.saves(output_shape);
    saves.inputs_if_trained = true;
    saves.inputs = adapter_.has_value();
    return saves;
  }

  /// The products take y and its gradient in x's dtype and with padded rows. This is for a copy in that form.
  Index workspace_size(const WorkspaceQuery& query) const override {
    const bool copies = is_padded() || (query.is_training && query.output_dtype != query.input_dtype);
    const Index rows = query.output_size / out_;
    return (copies ? Workspace::floats_for(rows * padded_width(out_), query.input_dtype) : 0) +
           (adapter_ ? adapter_->workspace_size(rows, in_, query.input_dtype) : 0);
  }

  std::vector<Form> forms(const WorkspaceQuery& /*query*/) const override { return {gemm_form()}; }

  void forward(const OperatorCall& call) const override {
    const ConstTensor& x = call.inputs[0];
    const Operand weight{call.parameters[0].data(), !is_transposed_};
    StridedGemm product = with_strides({x.rows(), out_, x.width(), {x.data()}, weight, call.output.data()});
    product.result.row_stride = padded_width(out_);
    bool lacks_bias = has_bias_;
    if (call.output.width() != padded_width(out_)) {
      product.result.data = Workspace(call.workspace).take(x.rows() * padded_width(out_), x.dtype()).data();
      strided_gemm(product);
      copy_rows(x.rows(), out_, {product.result.data, padded_width(out_)}, {call.output.data(), out_});
    } else if (has_bias_ && try_gemm_with_bias(product, call.parameters[1].floats())) {
      lacks_bias = false;
    } else {
      strided_gemm(product);
    }
    if (adapter_) adapter_->forward(call, Workspace(call.workspace));
    if (lacks_bias) {
      add_bias_and_activate(epilogue_.activation, call.parameters[1].floats(), call.output, call.saved);
    } else if (!epilogue_.is_identity()) {
      activate(epilogue_.activation, call.output, call.output, call.saved);
    }
    epilogue_.apply_dropout(call);
  }

  void backward(const OperatorCall& call, const Gradients& gradients) const override {
    const ConstTensor& x = call.inputs[0];
    const Index in = x.width(), stride = padded_width(out_);
    const Gradient& grad_weight = gradients.parameters[0];
    const Gradient& grad_x = gradients.inputs[0];

    if (has_bias_) epilogue_.backward(call, gradients.output, gradients.parameters[1]);
    Workspace workspace(call.workspace);
    ConstTypedPointer grad_y = gradients.output.data();
    if (grad_y.dtype() != x.dtype() || call.output.width() != stride) {
      const TypedPointer copy = workspace.take(x.rows() * stride, x.dtype()).data();
      copy_rows(x.rows(), out_, {grad_y, out_}, {copy, stride});
      grad_y = copy;
    }
    if (!grad_weight.values.empty()) {
      const StridedMatrices<ConstTypedPointer> inputs{x.data(), in}, outputs{grad_y, stride};
      StridedGemm of_weight = is_transposed_ ? StridedGemm{in, out_, x.rows(), inputs, outputs}
                                             : StridedGemm{out_, in, x.rows(), outputs, inputs};
      of_weight.a.transposed = true;
      of_weight.result = {grad_weight.values.data(), of_weight.n};
      of_weight.accumulate = grad_weight.accumulate;
      strided_gemm(of_weight);
    }
    if (!grad_x.values.empty()) {
      const Operand weight{call.parameters[0].data(), is_transposed_};
      StridedGemm of_x =
          with_strides({x.rows(), in, out_, {grad_y}, weight, grad_x.values.data(), grad_x.accumulate});
      of_x.a.row_stride = stride;
      strided_gemm(of_x);
    }
    if (adapter_) adapter_->backward(call, {grad_y, stride}, gradients, workspace);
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

  bool multiplies_by_weight() const override { return true; }
  bool keeps_gradient() const override { return epilogue_.is_identity(); }
  bool takes_padded_output() const override { return !has_bias_; }
  bool add_adapter(Index rank, float scale) override {
    adapter_ = {rank, out_, scale};
    return true;
  }
  bool fuse(const Operator& next) override { return has_bias_ && epilogue_.fuse(next); }

 private:
  bool is_padded() const { return padded_width(out_) != out_; }

  Index in_, out_;
  bool is_transposed_, has_bias_;
  Epilogue epilogue_;
  std::optional<Adapter> adapter_;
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
  return x.graph->add(
      std::make_unique<Linear>(x.shape.back(), shape.back(), is_transposed, parameters.size() > 1), {x},
      shape, parameters);
}

}  // namespace codistill
