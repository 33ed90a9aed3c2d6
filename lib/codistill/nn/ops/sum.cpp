#include "codistill/compute/strided.hpp"
#include "codistill/nn/onnx_builder.hpp"
#include "codistill/nn/ops.hpp"

namespace codistill {
namespace {

class Sum final : public Operator {
 public:
  Sum(const Shape& from, const Shape& to, bool is_mean)
      : loops_(loops_over(from, strides_of(from), strides_of(to))),
        scale_(is_mean ? static_cast<float>(element_count(to)) / static_cast<float>(element_count(from))
                       : 1) {}

  const char* name() const override { return "sum"; }

  void forward(const OperatorCall& call) const override {
    copy_strided(loops_for(call), call.inputs[0].data(), call.output.data(), false, scale_);
  }

  void backward(const OperatorCall& call, const Gradients& gradients) const override {
    const Gradient& grad_x = gradients.inputs[0];
    copy_strided(loops_for(call).swapped(), gradients.output.data(), grad_x.values.data(), grad_x.accumulate,
                 scale_);
  }

  std::string to_onnx(OnnxBuilder& onnx) const override {
    Shape axes;
    for (Index axis = 0; axis < std::ssize(onnx.input_shape()); ++axis) {
      if (onnx.output_shape()[axis] == 1) axes.push_back(axis + 1);
    }
    if (scale_ == 1) return onnx.add("ReduceSum", {onnx.input(), onnx.integers(axes)});
    return onnx.add("ReduceMean", {onnx.input()}, {{"axes", axes}});
  }

 private:
  StridedLoops loops_for(const OperatorCall& call) const {
    return loops_.within({call.batch, loops_.size(), call.output.sample_size()});
  }

  StridedLoops loops_;
  float scale_;
};

}  // namespace

Value sum_to(const Value& x, const Shape& shape, bool is_mean) {
  if (shape == x.shape) return x;
  return x.graph->add(std::make_unique<Sum>(x.shape, shape, is_mean), {x}, shape);
}

}  // namespace codistill
