#include "codistill/onnx/onnx_tensor.hpp"

#include <map>

// Tensors of which only the parts that are read get computed.
namespace codistill::importing {
namespace {

/// Unlike strides_of(), it has no 0 for an axis of one element.
Shape dense_strides(const Shape& shape) {
  Shape strides;
  for (auto axis = shape.begin(); axis != shape.end(); ++axis)
    strides.push_back(element_count({axis + 1, shape.end()}));
  return strides;
}

}  // namespace

struct OnnxTensor::Deferred {
  /// The smallest box around a view. For each of the view's axes, `along` gets the one that it runs along.
  /// Nothing if one of them runs along several.
  std::optional<std::vector<Range>> box_around(const StridedView& view, Shape& along) const {
    const Shape strides = dense_strides(shape);
    std::vector<Range> box;
    box.reserve(shape.size());
    for (std::size_t axis = 0; axis < shape.size(); ++axis)
      box.push_back({view.offset / strides[axis] % shape[axis], 1});
    for (std::size_t i = 0; i < view.extents.size(); ++i) {
      const auto axis =
          std::ranges::find_if(strides, [&](Index stride) { return stride <= view.strides[i]; }) -
          strides.begin();
      if (along.emplace_back(axis) == std::ssize(shape)) continue;  // It only repeats.
      box[axis].count += (view.extents[i] - 1) * (view.strides[i] / strides[axis]);
      if (view.strides[i] % strides[axis] != 0 || box[axis].end() > shape[axis]) return std::nullopt;
    }
    return box;
  }

  /// In row-major order.
  const Value& part(const std::vector<Range>& box) {
    Shape key;
    for (const Range range : box) key.insert(key.end(), {range.first, range.count});
    if (!parts.contains(key)) parts.emplace(key, compute(box).to_value(graph, all_axes(std::ssize(shape))));
    return parts.at(key);
  }

  Graph& graph;
  Shape shape;
  Shape whole_axes;
  int depth;
  ComputePart compute;
  std::map<Shape, Value> parts = {};
};

OnnxTensor OnnxTensor::deferring(Graph& graph, const Shape& sample_shape, ComputePart compute) const {
  constexpr int kMostDepth = 16;  // Each takes some calls on the stack.
  const int depth = is_deferred() ? std::get<std::shared_ptr<Deferred>>(source_)->depth + 1 : 0;
  checked_size(sample_shape);
  Shape whole_axes{std::ssize(sample_shape) - 1};
  if (batch) whole_axes.push_back(batch->axis);
  OnnxTensor operand;
  operand.source_ =
      std::make_shared<Deferred>(Deferred{graph, sample_shape, whole_axes, depth, std::move(compute)});
  operand.batch = batch;
  operand.lay_out(sample_shape, all_axes(std::ssize(sample_shape)));
  return depth < kMostDepth ? operand : operand.dense();
}

OnnxTensor OnnxTensor::cut_to(const std::vector<Range>& box) const {
  OnnxTensor part = *this;
  for (Index axis = 0; axis < rank(); ++axis) {
    if (box[axis].count < sample_shape()[axis]) part = part.sliced(axis, box[axis].first, box[axis].count);
  }
  return part;
}

Graph& OnnxTensor::graph_of_deferred() const { return std::get<std::shared_ptr<Deferred>>(source_)->graph; }

Value OnnxTensor::compute_view(StridedView view) const {
  Deferred& source = *std::get<std::shared_ptr<Deferred>>(source_);
  std::vector<Range> whole;
  for (const Index extent : source.shape) whole.push_back({0, extent});
  Shape along;
  const std::optional<std::vector<Range>> read = source.box_around(view, along);
  if (!read) return copy_view(source.part(whole), view);

  std::vector<Range> box = *read;
  for (const Index axis : source.whole_axes) box[axis] = whole[axis];
  const Value& part = source.part(box);
  const Shape before = dense_strides(source.shape), strides = dense_strides(part.shape);
  view.offset = 0;
  for (std::size_t axis = 0; axis < box.size(); ++axis)
    view.offset += ((*read)[axis].first - box[axis].first) * strides[axis];
  for (std::size_t i = 0; i < along.size(); ++i) {
    if (view.strides[i] > 0) view.strides[i] = view.strides[i] / before[along[i]] * strides[along[i]];
  }
  return copy_view(part, view);
}

}  // namespace codistill::importing
