#include "codistill/compute/swiglu.hpp"

#include "codistill/nn/ops.hpp"

namespace codistill {
namespace {

class SwiGlu final : public Operator {
 public:
  const char* name() const override { return "swiglu"; }
  Autocast autocast() const override { return {Autocast::widest}; }
  Saves saves(const Shape& /*output_shape*/) const override { return {.inputs = true}; }

  void forward(const OperatorCall& call) const override {
    swiglu_forward(call.inputs[0], call.inputs[1], call.output);
  }

  void backward(const OperatorCall& call, const Gradients& gradients) const override {
    const Gradient &gate = gradients.inputs[0], &up = gradients.inputs[1];
    if (gate.accumulate || up.accumulate) throw std::logic_error("an input of swiglu has another reader");
    // A gradient that is not needed overwrites the output's.
    swiglu_backward(call.inputs[0], call.inputs[1], gradients.output,
                    gate.values.empty() ? gradients.output : gate.values,
                    up.values.empty() ? gradients.output : up.values);
  }
};

}  // namespace

Value swiglu(const Value& gate, const Value& up) {
  if (gate.shape != up.shape) throw std::logic_error("swiglu needs tensors of one shape");
  return gate.graph->add(std::make_unique<SwiGlu>(), {gate, up}, gate.shape);
}

}  // namespace codistill
