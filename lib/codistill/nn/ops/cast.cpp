#include "codistill/nn/onnx_builder.hpp"
#include "codistill/nn/ops.hpp"

namespace codistill {
namespace {

class Cast final : public Operator {
 public:
  const char* name() const override { return "cast"; }

  void forward(const OperatorCall& call) const override { cast(call.inputs[0], call.output); }

  void backward(const OperatorCall& call, const Gradients& gradients) const override {
    const Gradient& grad_x = gradients.inputs[0];
    if (call.output.dtype() != DType::int32) return grad_x.store(gradients.output);
    // Indices have no gradient, even if they were computed from a weight.
    if (!grad_x.accumulate) zero(grad_x.values);
  }

  /// Only a cast to indices is ever exported, and its reader casts to ONNX's own type for them.
  std::string to_onnx(OnnxBuilder& onnx) const override { return onnx.input(); }
};

}  // namespace

std::unique_ptr<Operator> make_cast() { return std::make_unique<Cast>(); }

Value to_indices(const Value& x) {
  if (x.graph->dtypes()[x.id] == DType::int32) return x;
  return x.graph->add(make_cast(), {x}, x.shape, {}, DType::int32);
}

}  // namespace codistill
