#include "codistill/core/text.hpp"
#include "codistill/onnx/importer.hpp"

// Linear layers and batched matrix products.
namespace codistill::importing {
namespace {

/// x · weight + bias as one linear layer, if those two are stored whole. `weight` is [in, out].
std::optional<OnnxTensor> linear_layer(Graph& graph, const OnnxTensor& x, const OnnxTensor& weight,
                                       const OnnxTensor* bias) {
  if (weight.rank() != 2 || x.rank() < 1 || x.shape().back() != weight.shape()[0] ||
      element_count(weight.shape()) == 0)
    return std::nullopt;
  const std::optional<Parameter> as_in_pytorch = with_last_axes_swapped(weight).as_parameter();
  const std::optional<Parameter> matrix = as_in_pytorch ? as_in_pytorch : weight.as_parameter();
  if (!matrix) return std::nullopt;
  std::vector<Parameter> parameters{*matrix};
  Shape shape = x.sample_shape(), order = x.storage_order();
  shape.back() = weight.shape()[1];
  if (bias != nullptr) {
    const bool is_row = bias->rank() >= 1 && bias->rank() <= x.rank() &&
                        bias->shape().back() == shape.back() && element_count(bias->shape()) == shape.back();
    if (!is_row || !bias->as_parameter()) return std::nullopt;
    parameters.push_back(*bias->as_parameter());
  }
  x.require_within_sample(x.rank() - 1);
  std::erase(order, x.rank() - 1);
  order.push_back(x.rank() - 1);
  checked_size(shape);
  return OnnxTensor::of(linear(x.to_value(graph, order), parameters, !as_in_pytorch), shape, order, x.batch);
}

}  // namespace

OnnxTensor with_last_axes_swapped(const OnnxTensor& x) {
  return x.transposed(axes_ending_in(x.rank(), {axis_in(-2, x.rank())}));
}

OnnxTensor product(Graph& graph, const OnnxTensor& a, const OnnxTensor& b) {
  if (auto layer = linear_layer(graph, a, b, nullptr)) return *layer;
  if (a.rank() < 1 || b.rank() < 1 || a.shape().back() != b.shape().rbegin()[b.rank() > 1 ? 1 : 0])
    throw bad_input("the shapes {} and {} cannot be multiplied", format_shape(a.shape()),
                    format_shape(b.shape()));
  if (a.rank() == 1 || b.rank() == 1) {
    const OnnxTensor y =
        a.rank() == 1 ? product(graph, a.with_rank(2), b) : product(graph, a, b.reshaped({b.shape()[0], 1}));
    Shape shape = y.shape();
    shape.erase(shape.end() - (a.rank() == 1 && b.rank() > 1 ? 2 : 1));
    return y.reshaped(shape);
  }
  a.require_within_sample(a.rank() - 1);
  b.require_within_sample(b.rank() - 2);
  const Index rank = std::max(a.rank(), b.rank());
  const auto leading = [](const Shape& shape) { return Shape(shape.begin(), shape.end() - 2); };
  broadcast_shape(leading(a.shape()), leading(b.shape()));
  std::vector<OnnxTensor> both{a.with_rank(rank), b.with_rank(rank)};
  // The samples may also lie along the rows of a, or the columns of b, if the other is the same for all.
  std::optional<OnnxTensor::Batch> batch = both[0].batch ? both[0].batch : both[1].batch;
  if (batch && batch->axis >= rank - 2 && a.batch && b.batch) throw mixes_samples();
  if (batch && batch->axis < rank - 2) align(both);
  const Shape outer = broadcast_shape(leading(both[0].sample_shape()), leading(both[1].sample_shape()));
  const auto with_outer = [&](Shape shape) {
    std::ranges::copy(outer, shape.begin());
    return shape;
  };
  const Value left = both[0].expanded(with_outer(both[0].sample_shape())).to_value(graph, all_axes(rank));
  const Value y =
      matmul(left, both[1].expanded(with_outer(both[1].sample_shape())).to_value(graph, all_axes(rank)));
  return OnnxTensor::of(y, y.shape, all_axes(rank), batch);
}

OnnxTensor scaled(Graph& graph, const OnnxTensor& x, double factor) {
  return factor == 1 ? x : elementwise(graph, Binary::multiply, x, OnnxTensor::scalar(factor));
}

namespace {

OnnxTensor import_gemm(const Node& node) {
  const auto matrix = [&](int input, const char* flag) {
    return node.input(input).transposed(node.integer(flag, 0) != 0 ? Shape{1, 0} : Shape{0, 1});
  };
  const OnnxTensor a = matrix(0, "transA"), b = matrix(1, "transB");
  const double alpha = node.real("alpha", 1), beta = node.real("beta", 1);
  if (alpha == 1 && beta == 1 && node.has_input(2)) {
    if (auto layer = linear_layer(node.graph, a, b, &node.input(2))) return *layer;
  }
  OnnxTensor y = scaled(node.graph, product(node.graph, a, b), alpha);
  return node.has_input(2) ? elementwise(node.graph, Binary::add, y, scaled(node.graph, node.input(2), beta))
                           : y;
}

/// An operand of Einsum, with a letter for each axis. Digits stand for the axes of "...".
struct Lettered {
  Lettered(OnnxTensor operand, std::string term) : x(std::move(operand)), letters(std::move(term)) {
    if (const std::size_t dots = letters.find("..."); dots != std::string::npos)
      letters.replace(
          dots, 3,
          std::string("0123456789").substr(std::clamp<Index>(7 - x.rank() + std::ssize(letters), 0, 10)));
    if (std::ssize(letters) != x.rank() || std::set(letters.begin(), letters.end()).size() != letters.size())
      throw bad_input("its term {} must have a different letter for each axis", excerpt(letters));
  }

  bool has(char letter) const { return letters.find(letter) != std::string::npos; }
  Shape axes_of(const std::string& some) const {
    Shape axes;
    for (const char letter : some) axes.push_back(static_cast<Index>(letters.find(letter)));
    return axes;
  }
  Shape extents(const std::string& some) const { return extents_of(x.shape(), axes_of(some)); }
  std::string those(const std::function<bool(char)>& holds) const {
    std::string chosen = letters;
    std::erase_if(chosen, std::not_fn(holds));
    return chosen;
  }
  /// Sums along the letters that `needed` lacks.
  void keep(Graph& graph, const std::string& needed) {
    const std::string kept = those([&](char letter) { return needed.find(letter) != std::string::npos; });
    if (kept == letters) return;
    x = sum_along(graph, x,
                  axes_of(those([&](char letter) { return kept.find(letter) == std::string::npos; })), false)
            .reshaped(extents(kept));
    letters = kept;
  }
  /// [*outer, rows, columns]
  OnnxTensor as_matrices(const std::string& outer, const std::string& rows,
                         const std::string& columns) const {
    Shape shape = extents(outer);
    shape.insert(shape.end(), {element_count(extents(rows)), element_count(extents(columns))});
    return x.transposed(axes_of(outer + rows + columns)).reshaped(shape);
  }

  OnnxTensor x;
  std::string letters;
};

Lettered contract(Graph& graph, Lettered a, Lettered b, const std::string& needed) {
  a.keep(graph, needed + b.letters);
  b.keep(graph, needed + a.letters);
  const auto is_needed = [&](char letter) { return needed.find(letter) != std::string::npos; };
  const std::string outer = a.those([&](char c) { return b.has(c) && is_needed(c); }),
                    inner = a.those(std::not_fn(is_needed));
  const std::string rows = a.those([&](char c) { return !b.has(c); }),
                    columns = b.those([&](char c) { return !a.has(c); });
  const OnnxTensor y =
      product(graph, a.as_matrices(outer, rows, inner), b.as_matrices(outer, inner, columns));
  Shape shape = y.shape();
  shape.resize(outer.size());
  for (const Shape& part : {a.extents(rows), b.extents(columns)})
    shape.insert(shape.end(), part.begin(), part.end());
  return {y.reshaped(shape), outer + rows + columns};
}

OnnxTensor import_einsum(const Node& node) {
  std::string equation = node.text("equation", "");
  std::erase(equation, ' ');
  const std::size_t arrow = equation.find("->");
  const std::vector<std::string> terms = split(equation.substr(0, arrow), ',');
  if (arrow == std::string::npos || std::ssize(terms) != node.input_count())
    throw bad_input("its equation must name each input, and the output after ->");
  std::vector<Lettered> operands;
  std::string all, wanted = equation.substr(arrow + 2);
  for (int i = 0; i < node.input_count(); ++i) all += operands.emplace_back(node.input(i), terms[i]).letters;
  if (const std::size_t dots = wanted.find("..."); dots != std::string::npos) {
    std::string digits = "0123456789";
    std::erase_if(digits, [&](char digit) { return all.find(digit) == std::string::npos; });
    wanted.replace(dots, 3, digits);
  }
  Lettered result = operands[0];
  for (std::size_t i = 1, done = result.letters.size(); i < operands.size(); ++i)
    result =
        contract(node.graph, result, operands[i], wanted + all.substr(done += operands[i].letters.size()));
  result.keep(node.graph, wanted);
  return result.x.transposed(result.axes_of(wanted));
}

}  // namespace

// MatMul, and Add of a bias.
std::optional<OnnxTensor> as_linear_layer(const Node& add) {
  for (int i = 0; i < 2 && add.attribute("axis") == nullptr; ++i) {
    const auto multiply = add.writer_of(i, "MatMul");
    if (auto layer = multiply
                         ? linear_layer(add.graph, multiply->input(0), multiply->input(1), &add.input(1 - i))
                         : std::nullopt)
      return layer;
  }
  return std::nullopt;
}

OperatorTable product_operators() {
  const auto import_matmul = [](const Node& node) {
    const std::optional<OnnxTensor> whole = as_attention(node);
    return whole ? *whole : product(node.graph, node.input(0), node.input(1));
  };
  return {{"Attention", {import_attention, 3}},
          {"Einsum", {import_einsum}},
          {"Gemm", {import_gemm}},
          {"MatMul", {import_matmul}}};
}

}  // namespace codistill::importing
