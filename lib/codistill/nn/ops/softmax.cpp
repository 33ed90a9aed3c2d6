#include "codistill/nn/onnx_builder.hpp"
#include "codistill/nn/ops.hpp"

namespace codistill {
namespace {

class SoftmaxOperator final : public Operator {
 public:
  explicit SoftmaxOperator(bool is_log) : is_log_(is_log) {}

  const char* name() const override { return "softmax"; }

  Saves saves(const Shape& /*output_shape*/) const override { return {.output = true}; }

  void forward(const OperatorCall& call) const override {
    is_log_ ? log_softmax(call.inputs[0].floats(), call.output.width(), 1, call.output.floats())
            : softmax_forward(call.inputs[0].floats(), call.output.width(), call.output.floats());
  }

  void backward(const OperatorCall& call, const Gradients& gradients) const override {
    softmax_backward(call.output.floats(), call.output.width(), is_log_, gradients.output.floats());
    gradients.inputs[0].store(gradients.output);
  }

  std::string to_onnx(OnnxBuilder& onnx) const override {
    return onnx.add(is_log_ ? "LogSoftmax" : "Softmax", {onnx.input()});
  }

 private:
  bool is_log_;
};

}  // namespace

Value softmax(const Value& x, bool is_log) {
  return x.graph->add(std::make_unique<SoftmaxOperator>(is_log), {x}, x.shape);
}

}  // namespace codistill
