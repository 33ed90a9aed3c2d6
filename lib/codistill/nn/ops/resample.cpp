#include "codistill/nn/onnx_builder.hpp"
#include "codistill/nn/ops.hpp"

namespace codistill {
namespace {

/// Its two constants are the matrix and its transpose, as apply_along_axis takes them.
class Resample final : public Operator {
 public:
  Resample(const Shape& shape, Index axis, SparseRows rows)
      : axis_(axis),
        columns_(shape[axis]),
        inner_(element_count({shape.begin() + axis + 1, shape.end()})),
        rows_(std::move(rows)) {}

  const char* name() const override { return "resample"; }

  void forward(const OperatorCall& call) const override {
    apply_along_axis(call.parameters[0].floats(), std::ssize(rows_), columns_, inner_,
                     call.inputs[0].floats(), call.output.floats(), false);
  }

  void backward(const OperatorCall& call, const Gradients& gradients) const override {
    const Gradient& grad_x = gradients.inputs[0];
    apply_along_axis(call.parameters[1].floats(), columns_, std::ssize(rows_), inner_,
                     gradients.output.floats(), grad_x.values.floats(), grad_x.accumulate);
  }

  /// A weighted Gather for the first entries of all rows, one for the second, and so on.
  std::string to_onnx(OnnxBuilder& onnx) const override {
    Shape along_axis(onnx.input_shape().size() - axis_, 1);
    along_axis[0] = std::ssize(rows_);
    const std::size_t most = std::ranges::max(rows_, {}, [](const auto& row) { return row.size(); }).size();
    std::string sum;
    for (std::size_t entry = 0; entry < std::max<std::size_t>(most, 1); ++entry) {
      Shape indices;
      std::vector<float> weights;
      for (const auto& row : rows_) {
        indices.push_back(entry < row.size() ? row[entry].index : 0);
        weights.push_back(entry < row.size() ? row[entry].weight : 0);
      }
      std::string term = onnx.add("Gather", {onnx.input(), onnx.integers(indices)}, {{"axis", axis_ + 1}});
      if (std::ranges::count(weights, 1) < std::ssize(weights))
        term = onnx.add("Mul", {term, onnx.floats(weights, along_axis)});
      sum = entry == 0 ? term : onnx.add("Add", {sum, term});
    }
    return sum;
  }

 private:
  Index axis_, columns_, inner_;
  SparseRows rows_;
};

Parameter packed(const SparseRows& rows) {
  std::vector<float> values{0}, entries;
  for (const auto& row : rows) {
    for (const auto& [index, weight] : row)
      entries.insert(entries.end(), {static_cast<float>(index), weight});
    values.push_back(values.back() + static_cast<float>(row.size()));
  }
  values.insert(values.end(), entries.begin(), entries.end());
  return constant_parameter(std::move(values));
}

}  // namespace

Value resample(const Value& x, Index axis, const SparseRows& rows) {
  SparseRows columns(x.shape[axis]);
  for (Index row = 0; row < std::ssize(rows); ++row) {
    for (const auto& [index, weight] : rows[row]) columns.at(index).push_back({row, weight});
  }
  Shape shape = x.shape;
  shape[axis] = std::ssize(rows);
  return x.graph->add(std::make_unique<Resample>(x.shape, axis, rows), {x}, shape,
                      {packed(rows), packed(columns)});
}

}  // namespace codistill
