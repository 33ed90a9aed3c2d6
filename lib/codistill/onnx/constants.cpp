#include <cmath>

#include "codistill/onnx/importer.hpp"

// Operators that make constants, mostly the arithmetic on shapes.
namespace codistill::importing {
namespace {

OnnxTensor import_constant(const Node& node) {
  const auto list = [](const auto& values, OnnxTensor::Type type) {
    return OnnxTensor::constant({values.begin(), values.end()}, {values.size()}, type);
  };
  if (const auto* value = node.attribute("value")) return constant_of(value->t());
  if (const auto* value = node.attribute("value_float")) return OnnxTensor::scalar(value->f());
  if (const auto* value = node.attribute("value_int"))
    return OnnxTensor::scalar(static_cast<double>(value->i()), OnnxTensor::integer);
  if (const auto* value = node.attribute("value_floats")) return list(value->floats(), OnnxTensor::real);
  if (const auto* value = node.attribute("value_ints")) return list(value->ints(), OnnxTensor::integer);
  throw bad_input("it holds no dense numbers");
}

OnnxTensor import_constant_of_shape(const Node& node) {
  const Shape shape = node.input(0).integers();
  checked_size(shape);
  const auto* value = node.attribute("value");
  return (value != nullptr ? constant_of(value->t()).reshaped({}) : OnnxTensor::scalar(0))
      .with_rank(std::ssize(shape))
      .expanded(shape);
}

OnnxTensor import_shape(const Node& node) {
  const Shape shape = node.input(0).shape();
  const Index rank = std::ssize(shape);
  const auto clamped = [&](Index given) {
    return std::clamp<Index>(given < 0 ? given + rank : given, 0, rank);
  };
  const Index start = clamped(node.integer("start", 0)),
              end = std::max(start, clamped(node.integer("end", rank)));
  return OnnxTensor::constant({shape.begin() + start, shape.begin() + end}, {end - start},
                              OnnxTensor::integer);
}

OnnxTensor import_size(const Node& node) {
  return OnnxTensor::scalar(static_cast<double>(element_count(node.input(0).shape())), OnnxTensor::integer);
}

OnnxTensor import_range(const Node& node) {
  const double start = node.real(0, "", NAN), step = node.real(2, "", NAN);
  const double count = std::ceil((node.real(1, "", NAN) - start) / step);
  if (!(count < 1 << 24)) throw bad_input("it would have {} values", count);
  std::vector<double> values(static_cast<std::size_t>(std::max(count, 0.0)));
  for (std::size_t i = 0; i < values.size(); ++i) values[i] = start + static_cast<double>(i) * step;
  return OnnxTensor::constant(values, {std::ssize(values)}, node.input(0).type);
}

OnnxTensor import_mod(const Node& node) {
  const Shape shape = broadcast_shape(node.input(0).shape(), node.input(1).shape());
  const auto values_of = [&](int input) {
    return node.input(input).with_rank(std::ssize(shape)).expanded(shape).values();
  };
  std::vector<double> values = values_of(0);
  const std::vector<double> divisors = values_of(1);
  const bool truncates = node.integer("fmod", 0) != 0;
  for (std::size_t i = 0; i < values.size(); ++i) {
    values[i] = std::fmod(values[i], divisors[i]);
    if (!truncates && values[i] != 0 && (values[i] < 0) != (divisors[i] < 0)) values[i] += divisors[i];
  }
  return OnnxTensor::constant(values, shape, node.input(0).type);
}

OnnxTensor import_trilu(const Node& node) {
  const OnnxTensor& x = node.input(0);
  const Shape shape = extents_of(x.shape(), {axis_in(-2, x.rank()), x.rank() - 1});
  const double diagonal = node.real(1, "k", 0), side = node.integer("upper", 1) != 0 ? 1 : -1;
  std::vector<double> kept = OnnxTensor::scalar(0).with_rank(2).expanded(shape).values();
  for (Index i = 0; i < std::ssize(kept); ++i) {
    const Index right_of_diagonal = i % shape[1] - i / shape[1];
    kept[i] = side * (static_cast<double>(right_of_diagonal) - diagonal) >= 0 ? 1 : 0;
  }
  return elementwise(node.graph, Binary::mask, x, OnnxTensor::constant(kept, shape));
}

}  // namespace

OperatorTable constant_operators() {
  // The reader has moved the branches of an If into the graph, and made their outputs its inputs 1 and 2.
  const auto choose = [](const Node& node) { return node.input(node.real(0, "", 0) != 0 ? 1 : 2); };
  return {{"Constant", {import_constant}},
          {"ConstantOfShape", {import_constant_of_shape, 0, true}},
          {"If", {choose, OperatorImport::kAllInputs, true}},
          {"Mod", {import_mod, 0, true}},
          {"Range", {import_range, 0, true}},
          {"Shape", {import_shape}},
          {"Size", {import_size}},
          {"Trilu", {import_trilu, 0}}};
}

}  // namespace codistill::importing
