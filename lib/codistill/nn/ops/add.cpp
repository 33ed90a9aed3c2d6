#include <stdexcept>

#include "codistill/nn/onnx_builder.hpp"
#include "codistill/nn/ops.hpp"

namespace codistill {
namespace {

/// a + b, and then the epilogue.
class Add final : public Operator {
 public:
  const char* name() const override { return "add"; }
  Autocast autocast() const override { return {.compute = Autocast::widest, .converts_inputs = true}; }

  Saves saves(const Shape& output_shape) const override { return epilogue_.saves(output_shape); }

  void forward(const OperatorCall& call) const override {
    add_and_activate(epilogue_.activation, call.inputs[0], call.inputs[1], call.output, call.saved);
    epilogue_.apply_dropout(call);
  }

  void backward(const OperatorCall& call, const Gradients& gradients) const override {
    epilogue_.backward(call, gradients.output);
    for (const Gradient& input : gradients.inputs) input.store(gradients.output);
  }

  std::string to_onnx(OnnxBuilder& onnx) const override {
    return onnx.elementwise("Add", {onnx.input(0), onnx.input(1)});
  }

  bool passes_gradient() const override { return true; }
  bool fuse(const Operator& next) override { return epilogue_.fuse(next); }

 private:
  Epilogue epilogue_;
};

}  // namespace

Value operator+(const Value& a, const Value& b) {
  if (a.shape != b.shape) throw std::logic_error("only tensors of one shape can be added");
  return a.graph->add(std::make_unique<Add>(), {a, b}, a.shape);
}

}  // namespace codistill
