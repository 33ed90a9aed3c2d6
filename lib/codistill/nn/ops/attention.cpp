#include "codistill/compute/attention.hpp"

#include <cmath>
#include <stdexcept>

#include "codistill/compute/cached_attention.hpp"
#include "codistill/nn/onnx_builder.hpp"
#include "codistill/nn/ops.hpp"

namespace codistill {
namespace {

class SelfAttention final : public Operator {
 public:
  explicit SelfAttention(const Attention& shape) : shape_(shape) {}

  const char* name() const override { return "attention"; }
  Autocast autocast() const override { return {Autocast::bfloat16}; }

  Saves saves(const Shape& /*output_shape*/) const override {
    return {.inputs = true, .output = true, .extra = shape_.heads * shape_.length};
  }

  Index workspace_size(const WorkspaceQuery& query) const override {
    const Attention p = largest_problem(query);
    return std::max(attention_workspace(p, query.is_training),
                    query.documents > 0 && !query.is_training ? cached_attention_workspace(p) : 0);
  }

  std::vector<Form> forms(const WorkspaceQuery& query) const override {
    return {attention_form(largest_problem(query), query.is_training)};
  }

  Index cache_size() const override { return codistill::cache_size(shape_); }

  void forward(const OperatorCall& call) const override {
    const Attention p = problem_of(call);
    if (!call.cache.values.empty()) append_to_cache(p, call.documents, call.cache);
    call.documents.positions != nullptr ? attend_to_cache(p, call.documents, call.cache) : attend(p);
  }

  void backward(const OperatorCall& call, const Gradients& gradients) const override {
    Attention p = problem_of(call);
    p.grad_y = gradients.output;
    p.grad_qkv = gradients.inputs[0].values;
    p.accumulate = gradients.inputs[0].accumulate;
    if (!p.grad_qkv.empty()) attend(p);
  }

  std::string to_onnx(OnnxBuilder& onnx) const override {
    if (shape_.kv_heads != shape_.heads || shape_.window > 0) return Operator::to_onnx(onnx);
    const Index length = shape_.length, width = shape_.width();
    const auto part = [&](Index number, const Shape& order) {
      const std::string own = onnx.add("Slice", {onnx.input(), onnx.integers({number * width}),
                                                 onnx.integers({(number + 1) * width}), onnx.integers({2})});
      return onnx.permute(onnx.reshape(own, {length, width}, {length, shape_.heads, shape_.head_size}),
                          order);
    };
    // [batch, heads, length, length]
    std::string scores = onnx.add("MatMul", {part(0, {1, 0, 2}), part(1, {1, 2, 0})});
    scores = onnx.add("Div",
                      {scores, onnx.scalar(shape_.is_usual() ? std::sqrt(static_cast<float>(shape_.head_size))
                                                             : 1 / shape_.scale)});
    if (shape_.is_causal) {
      const std::string hidden =
          onnx.add("Expand", {onnx.scalar(-INFINITY), onnx.integers({length, length})});
      const std::string diagonal = onnx.add("Squeeze", {onnx.integers({1})});
      scores = onnx.add("Add", {scores, onnx.add("Trilu", {hidden, diagonal})});
    }
    const std::string y = onnx.add("MatMul", {onnx.add("Softmax", {scores}), part(2, {1, 0, 2})});
    return onnx.reshape(onnx.permute(y, {1, 0, 2}), {length, shape_.heads, shape_.head_size},
                        {length, width});
  }

 private:
  Attention shape_for(Index batch, DType dtype, bool is_training) const {
    Attention p = shape_;
    p.batch = batch;
    p.dtype = dtype;
    p.dropout = is_training ? shape_.dropout : 0;
    return p;
  }

  Attention largest_problem(const WorkspaceQuery& query) const {
    static constexpr std::int32_t kUnread = 0;  // Sizes and forms ask only whether there are any starts.
    Attention p = shape_for(std::max(query.batch, query.documents), query.input_dtype, query.is_training);
    if (query.documents > 0) p.starts = &kUnread;
    return p;
  }

  Attention problem_of(const OperatorCall& call) const {
    Attention p = shape_for(call.batch, call.output.dtype(), call.is_training);
    p.key = call.key;
    p.starts = call.documents.starts;
    p.qkv = call.inputs[0];
    p.y = call.output;
    p.log_sums = call.saved.floats();
    p.workspace = call.workspace;
    return p;
  }

  Attention shape_;  ///< Of one sample.
};

Attention shape_of(const Value& qkv, Index heads) {
  if (qkv.shape.size() != 2 || qkv.shape[1] % (3 * heads) != 0)
    throw std::logic_error("attention needs a query, a key and a value for each head at each position");
  return {.batch = 1, .length = qkv.shape[0], .heads = heads, .head_size = qkv.shape[1] / (3 * heads)};
}

Value add_attention(const Value& qkv, const Attention& shape) {
  return qkv.graph->add(std::make_unique<SelfAttention>(shape), {qkv}, {shape.length, shape.width()});
}

}  // namespace

Value causal_attention(const Value& qkv, Index heads, double dropout_probability) {
  Attention shape = shape_of(qkv, heads);
  shape.dropout = static_cast<float>(dropout_probability);
  shape.dropout_stream = qkv.graph->new_random_stream();
  return add_attention(qkv, shape);
}

Value causal_attention(const Value& qkv, const AttentionHeads& heads) {
  const Index length = qkv.shape.at(0);
  return add_attention(qkv, {.batch = 1,
                             .length = length,
                             .heads = heads.heads,
                             .head_size = qkv.shape.at(1) / (heads.heads + 2 * heads.kv_heads),
                             .kv_heads = heads.kv_heads,
                             .window = heads.window < length ? heads.window : 0});
}

Value attention(const Value& qkv, Index heads, bool is_causal, float scale) {
  Attention shape = shape_of(qkv, heads);
  shape.is_causal = is_causal;
  shape.scale = scale;
  return add_attention(qkv, shape);
}

}  // namespace codistill
