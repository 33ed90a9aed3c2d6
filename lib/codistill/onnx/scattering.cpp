#include "codistill/core/text.hpp"
#include "codistill/onnx/importer.hpp"

// Assignments by index, and one-hot encoding.
namespace codistill::importing {
namespace {

std::string reduction_of(const Node& node) {
  std::string reduction = node.text("reduction", "none");
  if (reduction == "none" || reduction == "add" || reduction == "mul") return reduction;
  throw bad_input("its reduction {} is not supported", excerpt(reduction));
}

OnnxTensor scatter_constants(const Node& node, const Shape& rows, Index row_size) {
  std::vector<double> values = node.input(0).values();
  const std::vector<double> updates = node.input(2).values();
  const std::string reduction = reduction_of(node);
  for (Index i = 0; i < std::ssize(updates); ++i) {
    double& value = values[rows[i / row_size] * row_size + i % row_size];
    value = reduction == "none" ? updates[i] : reduction == "add" ? value + updates[i] : value * updates[i];
  }
  return OnnxTensor::constant(std::move(values), node.input(0).shape(), node.input(0).type);
}

/// What an assignment to a slice is exported as. The indexed axes become one, which has the rows.
OnnxTensor import_scatter_nd(const Node& node) {
  const OnnxTensor &data = node.input(0), &updates = node.input(2);
  const Shape shape = data.shape(), indices = node.input(1).integers();
  const Index depth = node.input(1).rank() == 0 ? 0 : node.input(1).shape().back();
  const bool has_depth = depth >= 1 && depth <= std::ssize(shape);
  const Index row_size = has_depth ? element_count({shape.begin() + depth, shape.end()}) : 0;
  if (!has_depth || element_count(updates.shape()) != std::ssize(indices) / depth * row_size)
    throw bad_input("its indices and updates do not fit the shape {}", format_shape(shape));
  Shape rows(indices.size() / depth);
  for (Index i = 0; i < std::ssize(indices); ++i)
    rows[i / depth] = rows[i / depth] * shape[i % depth] + index_in(indices[i], shape[i % depth]);
  if (data.is_constant() && updates.is_constant()) return scatter_constants(node, rows, row_size);

  const Index count = element_count({shape.begin(), shape.begin() + depth});
  if (count > 1 << 22)
    throw bad_input("it assigns to an axis of {} values, which is too many", format_count(count));
  const auto in_rows = [&](const OnnxTensor& x, Index row_count) {
    Shape own(shape.begin() + depth - 1, shape.end());
    own[0] = row_count;
    return x.reshaped(own);
  };
  const OnnxTensor before = in_rows(data, count);
  if (rows.empty()) return data;
  if (rows == all_axes(count) && reduction_of(node) == "none") return updates.reshaped(shape);
  if (reduction_of(node) == "mul") throw bad_input("it can multiply only constants");
  // The result is a weighted sum of the rows of [updates, data].
  const bool starts_at_zero = data.uniform_value() == 0.0;
  SparseRows sources(count);
  for (Index row = 0; row < count && !starts_at_zero; ++row) sources[row] = {{std::ssize(rows) + row, 1}};
  for (Index i = 0; i < std::ssize(rows); ++i) {
    if (reduction_of(node) == "none") sources[rows[i]].clear();
    sources[rows[i]].push_back({i, 1});
  }
  const OnnxTensor written = in_rows(updates, std::ssize(rows));
  return resampled(node.graph, starts_at_zero ? written : concatenate(node.graph, {written, before}, 0), 0,
                   sources)
      .reshaped(shape);
}

/// One pass for each index along the axis. A loss has one, the label.
OnnxTensor import_scatter_elements(const Node& node) {
  constexpr Index kMostIndices = 64;
  OnnxTensor result = node.input(0);
  const OnnxTensor &indices = node.input(1), &updates = node.input(2);
  const Index axis = axis_in(node.integer("axis", 0), result.rank()), extent = result.shape()[axis];
  require_alike_beside(axis, result, indices);
  if (updates.shape() != indices.shape() || indices.shape()[axis] > kMostIndices)
    throw bad_input("it needs an update for each index, and at most {} of them along its axis", kMostIndices);
  const std::string reduction = reduction_of(node);
  for (Index i = 0; i < indices.shape()[axis]; ++i) {
    OnnxTensor update = updates.sliced(axis, i, 1);
    if (reduction != "none")
      update = elementwise(node.graph, reduction == "add" ? Binary::add : Binary::multiply, result, update);
    result = where(node.graph, one_hot(node.graph, indices.sliced(axis, i, 1), axis, extent), update, result);
  }
  return result;
}

OnnxTensor import_one_hot(const Node& node) {
  const OnnxTensor &indices = node.input(0), &off_and_on = node.input(2);
  const Shape depth = node.input(1).integers();
  if (depth.size() != 1 || off_and_on.shape() != Shape{2})
    throw bad_input("it needs one depth, and two values");
  const Index axis = axis_in(node.integer("axis", -1), indices.rank() + 1);
  return where(node.graph, one_hot(node.graph, with_axis_at(indices, axis), axis, depth[0]),
               off_and_on.sliced(0, 1, 1), off_and_on.sliced(0, 0, 1));
}

}  // namespace

OnnxTensor with_axis_at(const OnnxTensor& x, Index axis) {
  Shape shape = x.shape();
  shape.insert(shape.begin() + axis, 1);
  return x.reshaped(shape);
}

void require_alike_beside(Index axis, const OnnxTensor& data, const OnnxTensor& indices) {
  Shape shape = indices.shape();
  if (indices.rank() == data.rank()) shape[axis] = data.shape()[axis];
  if (shape != data.shape())
    throw bad_input("its indices of the shape {} must have that of its data, {}, along the other axes",
                    format_shape(indices.shape()), format_shape(data.shape()));
}

OnnxTensor one_hot(Graph& graph, const OnnxTensor& indices, Index axis, Index count) {
  if (count < 1 || count > 1 << 24) throw bad_input("it cannot choose among {} values", count);
  const Shape numbers = all_axes(count);
  Shape shape(indices.rank(), 1);
  shape[axis] = count;
  const OnnxTensor all = OnnxTensor::constant({numbers.begin(), numbers.end()}, shape, OnnxTensor::integer);
  OnnxTensor hot = elementwise(graph, Binary::equal, indices, all);
  // A negative label is one to ignore, but a negative constant counts from the end.
  if (!indices.is_constant()) return hot;
  const OnnxTensor from_end =
      elementwise(graph, Binary::subtract, all, OnnxTensor::scalar(static_cast<double>(count)));
  return elementwise(graph, Binary::maximum, hot, elementwise(graph, Binary::equal, indices, from_end));
}

OperatorTable scattering_operators() {
  return {{"OneHot", {import_one_hot, 0}},
          {"ScatterElements", {import_scatter_elements, 0}},
          {"ScatterND", {import_scatter_nd, 0}}};
}

}  // namespace codistill::importing
