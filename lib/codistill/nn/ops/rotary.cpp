#include "codistill/compute/rotary.hpp"

#include "codistill/nn/ops.hpp"

namespace codistill {
namespace {

class RotaryAngles final : public Operator {
 public:
  const char* name() const override { return "rotary"; }

  void forward(const OperatorCall& call) const override {
    compute_rotary_angles(call.documents, call.output.sample_shape->front(), call.parameters[0].floats(),
                          call.output.floats());
  }

  /// Tokens have no gradient.
  void backward(const OperatorCall& /*call*/, const Gradients& /*gradients*/) const override {}
};

/// Its inputs are q, k, v and the angles [length, head_size].
class RotaryQkv final : public Operator {
 public:
  explicit RotaryQkv(Index head_size) : head_size_(head_size) {}

  const char* name() const override { return "rotary"; }
  Autocast autocast() const override { return {.compute = Autocast::bfloat16, .converts_inputs = true}; }
  /// A copy of the angles, which is far smaller than all inputs.
  Saves saves(const Shape& output_shape) const override {
    return {.extra = output_shape.front() * head_size_};
  }

  void forward(const OperatorCall& call) const override {
    const ConstFloats angles = call.inputs[3].floats();
    for (Index part = 0, column = 0; part < 3; column += call.inputs[part++].width()) {
      const ConstTensor& x = call.inputs[part];
      const StridedRows<TypedPointer> to{call.output.data() + column, call.output.width()};
      part < 2 ? rotate_heads(angles, x.width() / head_size_, head_size_, {x.data(), x.width()}, to, false)
               : copy_rows(x.rows(), x.width(), {x.data(), x.width()}, to);
    }
    if (!call.saved.empty()) cast(angles, call.saved);
  }

  void backward(const OperatorCall& call, const Gradients& gradients) const override {
    for (Index part = 0, column = 0; part < 3; column += call.inputs[part++].width()) {
      const Index width = call.inputs[part].width();
      const auto& [values, accumulate] = gradients.inputs[part];
      if (values.empty()) continue;
      const StridedRows<ConstTypedPointer> from{gradients.output.data() + column, call.output.width()};
      part < 2 ? rotate_heads(call.saved.floats(), width / head_size_, head_size_, from,
                              {values.data(), width}, true, accumulate)
               : copy_rows(call.output.rows(), width, from, {values.data(), width}, accumulate);
    }
  }

  bool keeps_gradient() const override { return true; }

 private:
  Index head_size_;
};

}  // namespace

Value rotary_angles(const Value& tokens, std::vector<float> frequencies) {
  const Shape shape{tokens.shape.at(0), 2 * std::ssize(frequencies)};
  return tokens.graph->add(std::make_unique<RotaryAngles>(), {tokens}, shape,
                           {constant_parameter(std::move(frequencies))});
}

Value rotary_qkv(const Value& q, const Value& k, const Value& v, const Value& angles) {
  return q.graph->add(std::make_unique<RotaryQkv>(angles.shape.at(1)), {q, k, v, angles},
                      {q.shape.at(0), q.shape.at(1) + k.shape.at(1) + v.shape.at(1)});
}

}  // namespace codistill
