#include "codistill/compute/strided.hpp"
#include "codistill/nn/onnx_builder.hpp"
#include "codistill/nn/ops.hpp"

namespace codistill {
namespace {

/// Takes each tensor as a matrix [batch · outer, columns], and puts the inputs' columns side by side.
class Concat final : public Operator {
 public:
  Concat(Index axis, Index outer) : axis_(axis), outer_(outer) {}

  const char* name() const override { return "concat"; }
  Autocast autocast() const override { return {Autocast::widest}; }

  void forward(const OperatorCall& call) const override {
    Index column = 0;
    for (const ConstTensor& input : call.inputs) {
      copy_strided(loops_for(call, input), input.data(), call.output.data() + column, false);
      column += input.sample_size() / outer_;
    }
  }

  void backward(const OperatorCall& call, const Gradients& gradients) const override {
    Index column = 0;
    for (std::size_t i = 0; i < call.inputs.size(); ++i) {
      if (const Gradient& result = gradients.inputs[i]; !result.values.empty()) {
        copy_strided(loops_for(call, call.inputs[i]).swapped(), gradients.output.data() + column,
                     result.values.data(), result.accumulate);
      }
      column += call.inputs[i].sample_size() / outer_;
    }
  }

  std::string to_onnx(OnnxBuilder& onnx) const override {
    std::vector<std::string> inputs(onnx.input_count());
    for (int i = 0; i < onnx.input_count(); ++i) inputs[i] = onnx.input(i);
    return onnx.add("Concat", inputs, {{"axis", axis_ + 1}});
  }

 private:
  StridedLoops loops_for(const OperatorCall& call, const ConstTensor& input) const {
    const Index columns = input.sample_size() / outer_;
    StridedLoops loops;
    loops.add({call.batch * outer_, columns, call.output.sample_size() / outer_});
    loops.add({columns, 1, 1});
    return loops;
  }

  Index axis_, outer_;
};

}  // namespace

Value concat(const std::vector<Value>& parts, Index axis) {
  Shape shape = parts.front().shape;
  shape[axis] = 0;
  for (const Value& part : parts) shape[axis] += part.shape[axis];
  const Index outer = element_count({shape.begin(), shape.begin() + axis});
  return parts.front().graph->add(std::make_unique<Concat>(axis, outer), parts, shape);
}

}  // namespace codistill
