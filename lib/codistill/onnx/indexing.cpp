#include <numeric>
#include <utility>

#include "codistill/core/text.hpp"
#include "codistill/onnx/importer.hpp"

// Slicing, splitting, concatenating and gathering.
namespace codistill::importing {
namespace {

OnnxTensor import_slice(const Node& node) {
  OnnxTensor x = node.input(0);
  const Shape starts = node.integers(1, "starts"), ends = node.integers(2, "ends");
  Shape axes = node.integers(3, "axes"), steps = node.integers(4, "steps");
  if (axes.empty()) axes = all_axes(std::ssize(starts));
  if (steps.empty()) steps.resize(starts.size(), 1);
  if (ends.size() != starts.size() || axes.size() != starts.size() || steps.size() != starts.size() ||
      std::ranges::count(steps, 0) > 0)
    throw bad_input("its starts, ends, axes and steps do not fit together");
  for (std::size_t i = 0; i < starts.size(); ++i) {
    const Index axis = axis_in(axes[i], x.rank()), extent = x.shape()[axis], step = steps[i];
    const Index last = step > 0 ? extent : extent - 1;
    const auto clamped = [&](Index given, Index least) {
      return std::min(std::max(given < 0 ? given + extent : given, least), last);
    };
    const Index first = clamped(starts[i], 0), end = clamped(ends[i], step > 0 ? 0 : -1);
    const Index count = divide_up(std::max<Index>(step > 0 ? end - first : first - end, 0), std::abs(step));
    if (step > 0) {
      if (count < extent) x = x.sliced(axis, first, count, count > 1 ? step : 1);
      continue;
    }
    if (count > 1 << 22)
      throw bad_input("it reverses an axis of {} values, which is too many", format_count(count));
    Shape indices(count);
    for (Index k = 0; k < count; ++k) indices[k] = first + k * step;
    x = take(node.graph, x, axis, indices);
  }
  return x;
}

/// Of Split or SplitToSequence. A negative number counts from the end.
OnnxTensor part_of(const Node& split, Index number) {
  const OnnxTensor& x = split.input(0);
  const Index axis = axis_in(split.integer("axis", 0), x.rank()), extent = x.shape()[axis];
  Shape sizes = split.integers(1, "split");
  const bool is_sequence = split.type() != "Split";
  if (sizes.empty() || (is_sequence && split.has_input(1) && split.input(1).rank() == 0)) {
    const Index size = !sizes.empty() ? sizes[0] : is_sequence ? 1 : divide_up(extent, split.output_count());
    if (size < 1 || extent / size > 1 << 20)
      throw bad_input("it cannot split {} into parts of {}", extent, size);
    sizes.clear();
    for (const Range part : Range{0, extent}.blocks(size)) sizes.push_back(part.count);
  }
  split.attribute("num_outputs");
  const auto fits = [&](Index size) { return size >= 0 && size <= extent; };
  if (!std::ranges::all_of(sizes, fits) || std::reduce(sizes.begin(), sizes.end()) != extent)
    throw bad_input("its parts do not add up to {}", extent);
  number = axis_in(number, std::ssize(sizes));
  OnnxTensor part = x.sliced(axis, std::reduce(sizes.begin(), sizes.begin() + number), sizes[number]);
  if (!is_sequence || split.integer("keepdims", 1) != 0 || split.has_input(1)) return part;
  Shape shape = part.shape();
  shape.erase(shape.begin() + axis);
  return part.reshaped(shape);
}

/// The sequence itself is never used: SequenceAt takes its part from this node's input.
OnnxTensor import_split_to_sequence(const Node& node) {
  node.attribute("keepdims");
  return part_of(node, 0);
}

OnnxTensor import_sequence_at(const Node& node) {
  const auto split = node.writer_of(0, "SplitToSequence", true);
  const Shape position = node.input(1).integers();
  if (!split || position.size() != 1) throw bad_input("it takes only one part of a SplitToSequence");
  return part_of(*split, position[0]);
}

OnnxTensor import_concat(const Node& node) {
  std::vector<OnnxTensor> parts{node.input(0)};
  for (int i = 1; i < node.input_count(); ++i) parts.push_back(node.input(i));
  return concatenate(node.graph, parts, axis_in(node.integer("axis", 1), parts[0].rank()));
}

/// Rows of a table, by indices that may depend on the input.
OnnxTensor look_up(Graph& graph, const OnnxTensor& table, const OnnxTensor& indices) {
  const Shape table_shape = table.shape();
  const Shape row(table_shape.begin() + 1, table_shape.end());
  if (table_shape[0] > 1 << 24 || element_count(table_shape) == 0)
    throw bad_input("its table has the shape {}", format_shape(table_shape));
  OnnxTensor distinct = indices;
  Shape shape, full = indices.sample_shape();
  for (Index axis = 0; axis < indices.rank(); ++axis) {
    if (!indices.batch && indices.repeats_along(axis)) distinct = distinct.sliced(axis, 0, 1);
  }
  shape = distinct.sample_shape();
  for (Shape* each : {&shape, &full}) each->insert(each->end(), row.begin(), row.end());
  const Value rows = embedding(distinct.to_value(graph, all_axes(indices.rank())),
                               layer_parameter(table, element_count(table_shape)), element_count(row));
  return OnnxTensor::of(rows, shape, all_axes(std::ssize(shape)), indices.batch).expanded(full);
}

OnnxTensor gather(Graph& graph, const OnnxTensor& x, Index axis, const OnnxTensor& indices) {
  if (!indices.is_constant()) {
    if (axis != 0 || x.is_value())
      throw bad_input(
          "indices that depend on the input can only choose rows of a weight, as in nn.Embedding");
    return look_up(graph, x, indices);
  }
  Shape positions = indices.integers(), shape = x.shape();
  const bool is_plain =
      std::ranges::all_of(positions, [&](Index position) { return position >= 0 && position < shape[axis]; });
  if (axis == 0 && is_plain && positions.size() > 1 && !x.is_constant() && x.as_parameter())
    return look_up(graph, x, indices);
  for (Index& position : positions) position = index_in(position, shape[axis]);
  const Shape inserted = indices.shape();
  shape.insert(shape.erase(shape.begin() + axis), inserted.begin(), inserted.end());
  // PyTorch writes a change of strides alone as a Gather of all elements, across the batch.
  const bool takes_all =
      std::ssize(positions) == x.shape()[axis] && positions == all_axes(std::ssize(positions));
  return (takes_all ? x : take(graph, x, axis, positions)).reshaped(shape);
}

OnnxTensor import_gather(const Node& node) {
  return gather(node.graph, node.input(0), axis_in(node.integer("axis", 0), node.input(0).rank()),
                node.input(1));
}

/// The indexed axes become one.
OnnxTensor import_gather_nd(const Node& node) {
  Shape shape = node.input(0).shape(), outer = node.input(1).shape();
  const Shape indices = node.input(1).integers();
  const Index depth = outer.empty() ? 0 : outer.back();
  if (node.integer("batch_dims", 0) != 0 || depth < 1 || depth > std::ssize(shape))
    throw bad_input("it must index the first axes, without batch_dims");
  std::vector<double> positions(indices.size() / depth);
  for (Index i = 0; i < std::ssize(indices); ++i) {
    const Index extent = shape[i % depth];
    positions[i / depth] = positions[i / depth] * static_cast<double>(extent) +
                           static_cast<double>(index_in(indices[i], extent));
  }
  outer.pop_back();
  shape[depth - 1] = element_count({shape.begin(), shape.begin() + depth});
  shape.erase(shape.begin(), shape.begin() + depth - 1);
  return gather(node.graph, node.input(0).reshaped(shape), 0,
                OnnxTensor::constant(positions, outer, OnnxTensor::integer));
}

/// By indices that depend on the input, as a loss picks each label's score.
OnnxTensor choose_elements(Graph& graph, const OnnxTensor& x, Index axis, const OnnxTensor& indices) {
  require_alike_beside(axis, x, indices);
  const OnnxTensor chosen = one_hot(graph, with_axis_at(indices, axis + 1), axis + 1, x.shape()[axis]);
  const OnnxTensor picked = elementwise(graph, Binary::mask, with_axis_at(x, axis), chosen);
  OnnxTensor result = sum_along(graph, picked, {axis + 1}, false).reshaped(indices.shape());
  result.type = x.type;
  return result;
}

/// All axes of a sample become one.
OnnxTensor import_gather_elements(const Node& node) {
  OnnxTensor x = node.input(0);
  const Index axis = axis_in(node.integer("axis", 0), x.rank());
  x.require_within_sample(axis);
  if (!node.input(1).is_constant()) return choose_elements(node.graph, x, axis, node.input(1));
  const std::optional<OnnxTensor::Batch> batch = std::exchange(x.batch, std::nullopt);
  if (node.input(1).rank() != x.rank()) throw bad_input("its indices have another rank than its data");
  if (batch && node.input(1).shape()[batch->axis] != node.input(0).shape()[batch->axis])
    throw mixes_samples();
  const OnnxTensor indices = batch ? node.input(1).for_one_sample(*batch) : node.input(1);
  const Shape from = x.shape(), to = indices.shape(), strides = strides_of(from);
  Shape positions = indices.integers();
  for (Index i = 0; i < std::ssize(positions); ++i) {
    const Index chosen = std::exchange(positions[i], 0);
    for (Index d = x.rank() - 1, rest = i; d >= 0; rest /= to[d--])
      positions[i] += strides[d] * index_in(d == axis ? chosen : rest % to[d], from[d]);
  }
  OnnxTensor result = take(node.graph, x.reshaped({element_count(from)}), 0, positions).reshaped(to);
  if (!result.is_constant()) result.batch = batch;
  return result;
}

OnnxTensor concatenate_constants(const std::vector<OnnxTensor>& parts, Index axis, const Shape& shape) {
  std::vector<double> values = OnnxTensor::scalar(0).with_rank(std::ssize(shape)).expanded(shape).values();
  const Index outer = element_count({shape.begin(), shape.begin() + axis});
  Index column = 0;
  for (const OnnxTensor& part : parts) {
    const std::vector<double> own = part.values();
    for (Index i = 0, width = own.empty() ? 0 : std::ssize(own) / outer; i < std::ssize(own); ++i)
      values[i / width * (std::ssize(values) / outer) + column + i % width] = own[i];
    column += own.empty() ? 0 : std::ssize(own) / outer;
  }
  return OnnxTensor::constant(std::move(values), shape, parts[0].type);
}

}  // namespace

OnnxTensor concatenate(Graph& graph, std::vector<OnnxTensor> parts, Index axis) {
  Shape shape = parts[0].shape();
  Index total = 0;
  for (const OnnxTensor& part : parts) {
    if (part.rank() == std::ssize(shape)) total += shape[axis] = part.shape()[axis];
    if (part.shape() != shape)
      throw bad_input("the shapes {} and {} do not fit together", format_shape(parts[0].shape()),
                      format_shape(part.shape()));
    checked_size({total});
  }
  shape[axis] = total;
  checked_size(shape);
  if (std::ranges::all_of(parts, &OnnxTensor::is_constant)) return concatenate_constants(parts, axis, shape);
  std::erase_if(parts, [](const OnnxTensor& part) { return element_count(part.shape()) == 0; });
  if (parts.size() == 1) return parts[0];
  for (const OnnxTensor& part : parts) part.require_within_sample(axis);
  const std::optional<OnnxTensor::Batch> batch = align(parts);
  if (batch) shape[batch->axis] /= batch->size;
  // As the largest part lies.
  const auto size = [](const OnnxTensor& x) {
    return std::pair(x.is_value(), element_count(x.sample_shape()));
  };
  Shape order = std::ranges::max(parts, {}, size).storage_order();
  if (std::ranges::count(order, axis) == 0)
    order.insert(std::ranges::find_if(order, [&](Index other) { return other > axis; }), axis);
  std::vector<Value> values;
  values.reserve(parts.size());
  for (const OnnxTensor& part : parts) values.push_back(part.to_value(graph, order));
  OnnxTensor result =
      OnnxTensor::of(concat(values, std::ranges::find(order, axis) - order.begin()), shape, order, batch);
  result.type = parts[0].type;
  return result;
}

OnnxTensor take(Graph& graph, const OnnxTensor& x, Index axis, const Shape& indices) {
  if (indices.size() <= 1) return x.sliced(axis, indices.empty() ? 0 : indices[0], std::ssize(indices));
  const Index step = indices[1] - indices[0];
  const auto skips = [&](Index a, Index b) { return b - a != step; };
  if (step > 0 && std::ranges::adjacent_find(indices, skips) == indices.end())
    return x.sliced(axis, indices[0], std::ssize(indices), step);
  if (x.is_constant()) {
    std::vector<OnnxTensor> parts;
    for (const Index index : indices) parts.push_back(x.sliced(axis, index, 1));
    return concatenate(graph, parts, axis);
  }
  SparseRows rows;
  for (const Index index : indices) rows.push_back({{index, 1}});
  return resampled(graph, x, axis, rows);
}

OperatorTable indexing_operators() {
  return {{"Concat", {import_concat}},
          {"Gather", {import_gather, 1}},
          {"GatherElements", {import_gather_elements, 1}},
          {"GatherND", {import_gather_nd, 1}},
          {"SequenceAt", {import_sequence_at, 1}},
          {"Slice", {import_slice, 1}},
          {"Split", {[](const Node& node) { return part_of(node, node.output); }, 1}},
          {"SplitToSequence", {import_split_to_sequence, 1}}};
}

}  // namespace codistill::importing
