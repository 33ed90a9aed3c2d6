#include "codistill/core/error.hpp"
#include "codistill/core/text.hpp"
#include "codistill/models/onnx.hpp"

// How labels with a shape line up with the output of a user's graph.
namespace codistill {
namespace {

/// For labels that have the output's shape without the classes.
ClassAxis axis_of_classes(const ModelSpec& spec, const Shape& output, const Shape& labels) {
  const ClassAxis found = class_axis_of(output, labels, ClassAxis::first);
  if (found == class_axis_of(output, labels, ClassAxis::last)) return found;
  if (const ClassAxis of_layer = class_axis_of_onnx(spec.graph, std::ssize(output));
      of_layer != ClassAxis::none)
    return of_layer;
  throw bad_input(
      "{} gives outputs of the shape {} for labels of the shape {}, so its classes could be the first axis "
      "or the last. Let it end in its last convolution or linear layer, without a reshape after that.",
      spec.model, format_shape(output), format_shape(labels));
}

bool is_grid_of_an_input(const ModelSpec& spec, const Shape& shape) {
  std::vector<RowPart> parts = spec.parts;
  parts.push_back({spec.sample_layout()});
  return std::ranges::any_of(parts, [&](const RowPart& part) {
    return !part.layout.axes.empty() && without_ones(part.layout.spatial_shape()) == shape;
  });
}

Shape rotated(Shape shape, Index by) {
  std::rotate(shape.begin(), shape.begin() + by, shape.end());
  return shape;
}

}  // namespace

LabelAxes label_axes_for(const ModelSpec& spec, const Shape& labels) {
  const Shape output = spec.build().output_shape();
  if (const ClassAxis axis = axis_of_classes(spec, output, labels); axis != ClassAxis::none)
    return {.of_output = axis, .need_classes = true};
  const Shape given = without_ones(output), wanted = without_ones(labels);
  if (wanted.empty() || given.size() != wanted.size()) return {};
  if (given != wanted) {
    if (rotated(given, 1) == wanted) return {ClassAxis::first, ClassAxis::last};
    return rotated(wanted, 1) == given ? LabelAxes{ClassAxis::last, ClassAxis::first} : LabelAxes();
  }
  const ClassAxis of_layer =
      output.size() > 1 ? class_axis_of_onnx(spec.graph, std::ssize(output)) : ClassAxis::none;
  const ClassAxis axis = of_layer != ClassAxis::none ? of_layer
                         : output.back() == 1        ? ClassAxis::last
                                                     : ClassAxis::first;
  const bool has_one_channel = (axis == ClassAxis::first ? output.front() : output.back()) == 1;
  // A flat output of unknown origin is one for each class or label.
  if (given.size() == 1)
    return has_one_channel && of_layer != ClassAxis::none ? LabelAxes{axis} : LabelAxes();
  if (has_one_channel) return {axis};
  return is_grid_of_an_input(spec, given) ? LabelAxes{ClassAxis::first} : LabelAxes{axis, axis};
}

}  // namespace codistill
