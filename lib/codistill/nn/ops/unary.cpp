#include <array>

#include "codistill/nn/onnx_builder.hpp"
#include "codistill/nn/ops.hpp"

namespace codistill {
namespace {

class UnaryOperator final : public Operator {
 public:
  explicit UnaryOperator(Unary function) : function_(function) {}

  const char* name() const override { return "unary"; }

  /// As in PyTorch on a GPU, functions that need range or precision stay float32.
  Autocast autocast() const override {
    constexpr std::array kNeedFloat32{Unary::exp, Unary::log, Unary::reciprocal, Unary::softplus,
                                      Unary::sqrt};
    return {std::ranges::count(kNeedFloat32, function_.kind) > 0 ? Autocast::float32 : Autocast::widest};
  }

  Saves saves(const Shape& output_shape) const override {
    return {.extra = element_count(output_shape), .extra_has_output_dtype = true};
  }

  void forward(const OperatorCall& call) const override {
    apply_unary(function_, call.inputs[0], call.output, call.saved);
  }

  void backward(const OperatorCall& call, const Gradients& gradients) const override {
    multiply_elements(gradients.output, call.saved);
    gradients.inputs[0].store(gradients.output);
  }

  std::string to_onnx(OnnxBuilder& onnx) const override {
    const auto [kind, alpha, beta] = function_;
    const std::string x = onnx.input();
    const auto of = [&](const char* type, const std::string& input) {
      return onnx.elementwise(type, {input});
    };
    if (kind == Unary::detach) return of("Identity", x);
    if (kind == Unary::clip) return onnx.elementwise("Clip", {x, onnx.scalar(alpha), onnx.scalar(beta)});
    // These two came after the opset that is written.
    if (kind == Unary::mish) return onnx.elementwise("Mul", {x, of("Tanh", of("Softplus", x))});
    if (kind == Unary::swish)
      return onnx.elementwise(
          "Mul", {x, of("Sigmoid", alpha == 1 ? x : onnx.elementwise("Mul", {x, onnx.scalar(alpha)}))});
    const UnaryForm& form =
        *std::ranges::find(unary_forms(), kind, [](const UnaryForm& f) { return f.defaults.kind; });
    OnnxBuilder::Attributes attributes;
    if (form.defaults.alpha != 0) attributes["alpha"] = alpha;
    if (form.defaults.beta != 0) attributes[form.beta_name] = beta;
    return onnx.elementwise(form.type, {x}, attributes);
  }

 private:
  Unary function_;
};

}  // namespace

std::span<const UnaryForm> unary_forms() {
  static constexpr UnaryForm kForms[] = {{"Abs", {Unary::abs}},
                                         {"Acos", {Unary::acos}},
                                         {"Asin", {Unary::asin}},
                                         {"Atan", {Unary::atan}},
                                         {"Ceil", {Unary::ceil}},
                                         {"Celu", {Unary::celu, 1}},
                                         {"Cos", {Unary::cos}},
                                         {"Cosh", {Unary::cosh}},
                                         {"Elu", {Unary::elu, 1}},
                                         {"Erf", {Unary::erf}},
                                         {"Exp", {Unary::exp}},
                                         {"Floor", {Unary::floor}},
                                         {"HardSigmoid", {Unary::hard_sigmoid, 0.2F, 0.5F}},
                                         {"HardSwish", {Unary::hard_swish}},
                                         {"LeakyRelu", {Unary::leaky_relu, 0.01F}},
                                         {"Log", {Unary::log}},
                                         {"Mish", {Unary::mish}},
                                         {"Neg", {Unary::neg}},
                                         {"Reciprocal", {Unary::reciprocal}},
                                         {"Selu", {Unary::selu, 1.67326319F, 1.05070102F}, "gamma"},
                                         {"Sigmoid", {Unary::sigmoid}},
                                         {"Sign", {Unary::sign}},
                                         {"Sin", {Unary::sin}},
                                         {"Sinh", {Unary::sinh}},
                                         {"Softplus", {Unary::softplus}},
                                         {"Softsign", {Unary::softsign}},
                                         {"Sqrt", {Unary::sqrt}},
                                         {"Swish", {Unary::swish, 1}},
                                         {"Tan", {Unary::tan}},
                                         {"ThresholdedRelu", {Unary::thresholded_relu, 1}}};
  return kForms;
}

Value unary(Unary function, const Value& x) {
  return x.graph->add(std::make_unique<UnaryOperator>(function), {x}, x.shape);
}

}  // namespace codistill
