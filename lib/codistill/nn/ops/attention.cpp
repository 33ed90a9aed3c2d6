#include "codistill/compute/attention.hpp"

#include <cmath>
#include <stdexcept>

#include "codistill/nn/onnx_builder.hpp"
#include "codistill/nn/ops.hpp"

namespace codistill {
namespace {

class CausalAttention final : public Operator {
 public:
  explicit CausalAttention(const Attention& shape) : shape_(shape) {}

  const char* name() const override { return "attention"; }
  Autocast autocast() const override { return {Autocast::bfloat16}; }

  Saves saves(const Shape& /*output_shape*/) const override {
    return {.inputs = true, .output = true, .extra = shape_.heads * shape_.length};
  }

  Index workspace_size(const WorkspaceQuery& query) const override {
    Attention p = shape_;
    p.dtype = query.input_dtype;
    return query.batch * attention_workspace(p, query.is_training);
  }

  void forward(const OperatorCall& call) const override { attend(problem_of(call)); }

  void backward(const OperatorCall& call, const Gradients& gradients) const override {
    Attention p = problem_of(call);
    p.grad_y = gradients.output;
    p.grad_qkv = gradients.inputs[0].values;
    p.accumulate = gradients.inputs[0].accumulate;
    if (!p.grad_qkv.empty()) attend(p);
  }

  std::string to_onnx(OnnxBuilder& onnx) const override {
    const Index length = shape_.length, width = shape_.width();
    const auto part = [&](Index number, const Shape& order) {
      const std::string own = onnx.add("Slice", {onnx.input(), onnx.integers({number * width}),
                                                 onnx.integers({(number + 1) * width}), onnx.integers({2})});
      return onnx.permute(onnx.reshape(own, {length, width}, {length, shape_.heads, shape_.head_size}),
                          order);
    };
    // [batch, heads, length, length]
    std::string scores = onnx.add("MatMul", {part(0, {1, 0, 2}), part(1, {1, 2, 0})});
    scores = onnx.add("Div", {scores, onnx.scalar(std::sqrt(static_cast<float>(shape_.head_size)))});
    const std::string hidden = onnx.add("Expand", {onnx.scalar(-INFINITY), onnx.integers({length, length})});
    const std::string diagonal = onnx.add("Squeeze", {onnx.integers({1})});
    scores = onnx.add("Add", {scores, onnx.add("Trilu", {hidden, diagonal})});
    const std::string y = onnx.add("MatMul", {onnx.add("Softmax", {scores}), part(2, {1, 0, 2})});
    return onnx.reshape(onnx.permute(y, {1, 0, 2}), {length, shape_.heads, shape_.head_size},
                        {length, width});
  }

 private:
  Attention problem_of(const OperatorCall& call) const {
    Attention p = shape_;
    p.batch = call.batch;
    p.dtype = call.output.dtype();
    p.dropout = call.is_training ? shape_.dropout : 0;
    p.key = call.key;
    p.qkv = call.inputs[0];
    p.y = call.output;
    p.log_sums = call.saved.floats();
    p.workspace = call.workspace;
    return p;
  }

  Attention shape_;  ///< Of one sample.
};

}  // namespace

Value causal_attention(const Value& qkv, Index heads, double dropout_probability) {
  if (qkv.shape.size() != 2 || qkv.shape[1] % (3 * heads) != 0)
    throw std::logic_error("attention needs a query, a key and a value for each head at each position");
  const Attention shape{.batch = 1,
                        .length = qkv.shape[0],
                        .heads = heads,
                        .head_size = qkv.shape[1] / (3 * heads),
                        .dropout = static_cast<float>(dropout_probability),
                        .dropout_stream = qkv.graph->new_random_stream()};
  return qkv.graph->add(std::make_unique<CausalAttention>(shape), {qkv}, {shape.length, shape.width()});
}

}  // namespace codistill
