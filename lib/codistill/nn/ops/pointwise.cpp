#include "codistill/nn/onnx_builder.hpp"
#include "codistill/nn/ops.hpp"

namespace codistill {
namespace {

/// An activation or dropout that has not been fused into the node before it.
class Pointwise final : public Operator {
 public:
  explicit Pointwise(Epilogue epilogue) : epilogue_(epilogue) {}

  const char* name() const override { return "activation"; }
  Autocast autocast() const override { return {Autocast::widest}; }

  Saves saves(const Shape& output_shape) const override { return epilogue_.saves(output_shape); }

  void forward(const OperatorCall& call) const override {
    activate(epilogue_.activation, call.inputs[0], call.output, call.saved);
    epilogue_.apply_dropout(call);
  }

  void backward(const OperatorCall& call, const Gradients& gradients) const override {
    epilogue_.backward(call, gradients.output);
    gradients.inputs[0].store(gradients.output);
  }

  std::string to_onnx(OnnxBuilder& onnx) const override {
    const std::string x = onnx.input();
    const auto with = [&](const char* type, const std::string& a, float b) {
      return onnx.elementwise(type, {a, onnx.scalar(b)});
    };
    if (epilogue_.activation == Activation::none) return with("Dropout", x, epilogue_.dropout_probability);
    if (epilogue_.activation == Activation::relu) return onnx.elementwise("Relu", {x});
    if (epilogue_.activation == Activation::tanh) return onnx.elementwise("Tanh", {x});
    // Gelu came after the opset that is written.
    const auto tanh_form = [&] {
      const std::string cubic = onnx.elementwise("Add", {x, with("Mul", with("Pow", x, 3), 0.044715F)});
      return onnx.elementwise("Tanh", {with("Mul", cubic, 0.797884561F)});
    };
    const std::string odd = epilogue_.activation == Activation::gelu
                                ? onnx.elementwise("Erf", {with("Div", x, 1.41421356F)})
                                : tanh_form();
    return with("Mul", onnx.elementwise("Mul", {x, with("Add", odd, 1)}), 0.5F);
  }

  bool fuse(const Operator& next) override { return epilogue_.fuse(next); }
  const Epilogue* as_pointwise() const override { return &epilogue_; }

 private:
  Epilogue epilogue_;
};

}  // namespace

Value activation(const Value& x, Activation kind) {
  if (kind == Activation::none) return x;
  return x.graph->add(std::make_unique<Pointwise>(Epilogue{kind}), {x}, x.shape);
}

Value dropout(const Value& x, double probability) {
  if (probability == 0) return x;
  const Epilogue masking{Activation::none, static_cast<float>(probability), x.graph->new_random_stream()};
  return x.graph->add(std::make_unique<Pointwise>(masking), {x}, x.shape);
}

}  // namespace codistill
