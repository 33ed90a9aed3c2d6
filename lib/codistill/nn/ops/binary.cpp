#include <array>

#include "codistill/nn/onnx_builder.hpp"
#include "codistill/nn/ops.hpp"

namespace codistill {
namespace {

class BinaryOperator final : public Operator {
 public:
  BinaryOperator(Binary kind, const Shape& a, const Shape& b, const Shape& y)
      : kind_(kind),
        operands_(loops_over(y, strides_of(a), strides_of(b))),
        to_operand_{loops_over(y, strides_of(y), strides_of(a)),
                    loops_over(y, strides_of(y), strides_of(b))} {}

  const char* name() const override { return "binary"; }
  Autocast autocast() const override { return {Autocast::widest}; }

  Saves saves(const Shape& /*output_shape*/) const override { return {.inputs = !is_linear()}; }
  Index workspace_size(const WorkspaceQuery& query) const override {
    return query.is_training && !is_linear() ? Workspace::floats_for(query.output_size, query.output_dtype)
                                             : 0;
  }

  void forward(const OperatorCall& call) const override {
    apply_binary(kind_, loops_for(call), call.inputs[0].data(), call.inputs[1].data(), call.output);
  }

  void backward(const OperatorCall& call, const Gradients& gradients) const override {
    for (const int i : {0, 1}) {
      const Gradient& result = gradients.inputs[i];
      if (result.values.empty()) continue;
      // [batch, *output shape], which is then summed over the axes along which the operand was broadcast.
      TypedSpan full = gradients.output;
      if (!is_linear()) {
        const bool is_final = result.values.size() == full.size() && !result.accumulate;
        full = is_final ? result.values : Workspace(call.workspace).take(full.size(), full.dtype());
        binary_gradient(kind_, i, loops_for(call), call.inputs[0].data(), call.inputs[1].data(),
                        gradients.output, full);
        if (is_final) continue;
      }
      copy_strided(to_operand_[i].within({call.batch, operands_.size(), call.inputs[i].sample_size()}),
                   full.data(), result.values.data(), result.accumulate,
                   kind_ == Binary::subtract && i == 1 ? -1 : 1);
    }
  }

  std::string to_onnx(OnnxBuilder& onnx) const override {
    constexpr std::array kTypes{"Add", "Sub", "Mul", "Div", "Pow", "Min", "Max", "PRelu", "Equal", "Less"};
    const std::string a = onnx.input(0), b = onnx.input(1);
    if (kind_ == Binary::mask) {
      const std::string zero = onnx.scalar(0);
      return onnx.elementwise("Where", {onnx.elementwise("Equal", {b, zero}), zero, a});
    }
    const std::string y = onnx.elementwise(kTypes.at(static_cast<std::size_t>(kind_)), {a, b});
    constexpr Index kFloat = 1;
    return kind_ == Binary::equal || kind_ == Binary::less ? onnx.elementwise("Cast", {y}, {{"to", kFloat}})
                                                           : y;
  }

 private:
  bool is_linear() const { return kind_ == Binary::add || kind_ == Binary::subtract; }
  StridedLoops loops_for(const OperatorCall& call) const {
    return operands_.within({call.batch, call.inputs[0].sample_size(), call.inputs[1].sample_size()});
  }

  Binary kind_;
  StridedLoops operands_;
  std::array<StridedLoops, 2> to_operand_;
};

}  // namespace

Value binary(Binary kind, const Value& a, const Value& b) {
  if (kind == Binary::add && a.shape == b.shape) return a + b;
  Shape shape = a.shape;
  for (std::size_t i = 0; i < shape.size(); ++i) shape[i] = std::max(shape[i], b.shape.at(i));
  return a.graph->add(std::make_unique<BinaryOperator>(kind, a.shape, b.shape, shape), {a, b}, shape);
}

}  // namespace codistill
