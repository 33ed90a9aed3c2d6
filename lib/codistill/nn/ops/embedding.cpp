#include <stdexcept>

#include "codistill/compute/token_kernels.hpp"
#include "codistill/nn/onnx_builder.hpp"
#include "codistill/nn/ops.hpp"

namespace codistill {
namespace {

class Embedding final : public Operator {
 public:
  Embedding(Index rows, Index width, Index padding) : rows_(rows), width_(width), padding_(padding) {}

  const char* name() const override { return "embedding"; }
  Autocast autocast() const override { return {.reads_bfloat16_weight = true}; }

  Saves saves(const Shape& /*output_shape*/) const override { return {.inputs = true}; }

  void forward(const OperatorCall& call) const override {
    look_up_embeddings(call.inputs[0].as<std::int32_t>(), call.parameters[0], width_, call.output.floats());
  }

  void backward(const OperatorCall& call, const Gradients& gradients) const override {
    const Gradient& table = gradients.parameters[0];
    if (table.values.empty()) return;
    if (!table.accumulate) zero(table.values);
    add_embedding_gradients(call.inputs[0].as<std::int32_t>(), gradients.output.floats(), width_,
                            table.values.floats(), padding_);
  }

  std::string to_onnx(OnnxBuilder& onnx) const override {
    constexpr Index kInt64 = 7;
    return onnx.add("Gather",
                    {onnx.parameter(0, {rows_, width_}), onnx.add("Cast", {onnx.input()}, {{"to", kInt64}})});
  }

 private:
  Index rows_, width_, padding_;
};

class PositionEmbedding final : public Operator {
 public:
  explicit PositionEmbedding(Index positions) : positions_(positions) {}

  const char* name() const override { return "embedding"; }

  void forward(const OperatorCall& call) const override {
    add_position_embeddings(call.documents, call.inputs[0].floats(),
                            call.parameters[0].floats().first(call.output.sample_size()), call.output.width(),
                            call.output.floats());
  }

  void backward(const OperatorCall& call, const Gradients& gradients) const override {
    const Gradient& table = gradients.parameters[0];
    gradients.inputs[0].store(gradients.output);
    if (table.values.empty()) return;
    if (!table.accumulate) zero(table.values);  // For the positions beyond the samples' length.
    const Floats sums = table.values.floats().first(call.output.sample_size());
    if (!call.documents.are_packed()) return sum_columns(gradients.output, sums, true);
    add_position_gradients(call.documents, gradients.output.floats(), call.output.width(), sums);
  }

  std::string to_onnx(OnnxBuilder& onnx) const override {
    const Shape& shape = onnx.input_shape();
    const std::string table = onnx.parameter(0, {positions_, shape[1]});
    return onnx.add(
        "Add", {onnx.input(), onnx.add("Slice", {table, onnx.integers({0}), onnx.integers({shape[0]})})});
  }

 private:
  Index positions_;
};

}  // namespace

Value embedding(const std::string& name, const Value& tokens, Index vocabulary, Index width, double std_dev,
                Index padding) {
  return embedding(tokens,
                   {{name + ".weight", {vocabulary, width}}, Parameter::trained, normal_initializer(std_dev)},
                   width, padding);
}

Value embedding(const Value& tokens, const Parameter& table, Index width, Index padding) {
  Shape shape = tokens.shape;
  shape.push_back(width);
  return tokens.graph->add(std::make_unique<Embedding>(element_count(table.shape) / width, width, padding),
                           {to_indices(tokens)}, shape, {table});
}

Value add_position_embedding(const std::string& name, const Value& x, Index positions, double std_dev) {
  if (x.shape.size() != 2 || x.shape[0] > positions)
    throw std::logic_error("a position embedding needs a row for each position of a sequence");
  return x.graph->add(
      std::make_unique<PositionEmbedding>(positions), {x}, x.shape,
      {{{name + ".weight", {positions, x.shape[1]}}, Parameter::trained, normal_initializer(std_dev)}});
}

}  // namespace codistill
