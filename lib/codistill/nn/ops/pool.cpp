#include <stdexcept>

#include "codistill/compute/pool_kernels.hpp"
#include "codistill/nn/onnx_builder.hpp"
#include "codistill/nn/ops.hpp"

namespace codistill {
namespace {

/// Max pooling that has not been fused into a norm.
class MaxPool final : public Operator {
 public:
  explicit MaxPool(const Window& window) : window_(window) {}

  const char* name() const override { return "pooling"; }
  Autocast autocast() const override { return {Autocast::widest}; }

  Saves saves(const Shape& output_shape) const override { return {.extra = element_count(output_shape)}; }

  void forward(const OperatorCall& call) const override {
    max_pool_forward(window_, call.output.width(), call.inputs[0], call.output, call.saved.floats());
  }

  void backward(const OperatorCall& call, const Gradients& gradients) const override {
    const Gradient& grad_x = gradients.inputs[0];
    max_pool_backward(window_, call.output.width(), call.saved.floats(), gradients.output, grad_x.values,
                      grad_x.accumulate);
  }

  std::string to_onnx(OnnxBuilder& onnx) const override {
    return onnx.sliding("MaxPool", window_, onnx.input_shape().back(), {}, {});
  }

  const Window* as_max_pool() const override { return &window_; }

 private:
  Window window_;
};

class AveragePool final : public Operator {
 public:
  explicit AveragePool(const Window& window) : window_(window) {}

  const char* name() const override { return "pooling"; }
  Autocast autocast() const override { return {Autocast::widest}; }

  void forward(const OperatorCall& call) const override {
    average_pool_forward(window_, call.output.width(), call.inputs[0], call.output);
  }

  void backward(const OperatorCall& call, const Gradients& gradients) const override {
    const Gradient& grad_x = gradients.inputs[0];
    average_pool_backward(window_, call.output.width(), gradients.output, grad_x.values, grad_x.accumulate);
  }

  std::string to_onnx(OnnxBuilder& onnx) const override {
    // In the opset that we write, only a convolution can have gaps between its taps.
    if (const Index channels = onnx.input_shape().back();
        std::ranges::max(window_.each(&WindowAxis::dilation)) > 1) {
      Shape shape{channels, 1};
      for (const WindowAxis& axis : onnx.axes_of(window_)) shape.push_back(axis.kernel);
      const std::vector shares(element_count(shape), 1 / static_cast<float>(window_.taps()));
      return onnx.sliding("Conv", window_, channels, {onnx.floats(shares, shape)}, {{"group", channels}});
    }
    return onnx.sliding("AveragePool", window_, onnx.input_shape().back(), {},
                        {{"count_include_pad", Index{1}}});
  }

 private:
  Window window_;
};

template <class Pool>
Value pool(const Value& x, const Window& window) {
  return x.graph->add(std::make_unique<Pool>(window), {x},
                      shape_on(window.outputs(), x.shape, x.shape.back()));
}

Window pooling_window(const Value& x, const WindowOptions& sliding) {
  if (sliding.dilation != 1 || sliding.padding > sliding.kernel / 2)
    throw std::logic_error("a pooling has no dilation, and at most half its kernel as padding");
  return sliding.over(x.shape);
}

}  // namespace

Value max_pool(const Value& x, const WindowOptions& sliding) {
  return max_pool_over(x, pooling_window(x, sliding));
}
Value avg_pool(const Value& x, const WindowOptions& sliding) {
  return avg_pool_over(x, pooling_window(x, sliding));
}
Value max_pool_over(const Value& x, const Window& window) { return pool<MaxPool>(x, window); }
Value avg_pool_over(const Value& x, const Window& window) { return pool<AveragePool>(x, window); }

Value global_avg_pool(const Value& x) {
  const Index positions = element_count(x.shape) / x.shape.back();
  return x.graph->add(std::make_unique<AveragePool>(Window{.width = {positions, positions}}), {x},
                      {x.shape.back()});
}

}  // namespace codistill
