#include "codistill/models/onnx.hpp"

#include <fmt/ranges.h>

#include <array>

#include "codistill/core/error.hpp"
#include "codistill/core/text.hpp"
#include "codistill/nn/ops.hpp"

// How a user's graph is fitted to the data's samples and labels.
namespace codistill {
namespace {

Shape with_last_axis_first(Shape shape) {
  std::rotate(shape.begin(), shape.end() - 1, shape.end());
  return shape;
}

/// The shape that a graph takes, with its free axes filled in from the data's, if the two fit. Axes of 1 do
/// not matter, and flat rows fit any shape of their size.
std::optional<Shape> fitted(Shape wanted, const Shape& found) {
  const bool is_flat = without_ones(wanted).size() == 1 || without_ones(found).size() == 1;
  if (is_flat && element_count(wanted) == element_count(found)) return wanted;
  const bool has_same_rank = wanted.size() == found.size();
  const Shape extents = has_same_rank ? found : without_ones(found);
  auto next = extents.begin();
  for (Index& extent : wanted) {
    if (extent == 1 && !has_same_rank) continue;
    if (next == extents.end() || (extent != 0 && extent != *next)) return std::nullopt;
    extent = *next++;
  }
  return next == extents.end() ? std::optional(wanted) : std::nullopt;
}

Error other_samples(const ModelSpec& spec, const Shape& wanted, const Shape& found) {
  std::vector<std::string> extents;
  for (const Index extent : wanted) extents.push_back(extent == 0 ? "any" : std::to_string(extent));
  return bad_input(
      "{} takes samples of the shape [{}], but the data's are {}{}. Export it with an example of the data's "
      "shape.",
      spec.model, fmt::join(extents, ", "), format_shape(found),
      spec.layout.empty() ? "" : fmt::format(" (--layout {})", spec.layout));
}

void require_outputs(const ModelSpec& spec, const Shape& found) {
  Shape wanted = spec.positions;
  wanted.push_back(spec.outputs);
  if (spec.positions.empty() ? element_count(found) == spec.outputs
                             : without_ones(found) == without_ones(wanted))
    return;
  if (!spec.positions.empty()) {
    throw bad_input(
        "the labels have {} classes at each of {} positions, but {} gives {} there. Change its last layer, "
        "or the labels.",
        spec.outputs, format_shape(spec.positions), spec.model, counted(found.back(), "output"));
  }
  if (element_count(found) == 1 && spec.outputs == 2) {
    throw bad_input(
        "{} gives one logit, but there is no binary cross-entropy. Give it an output for each of the two "
        "classes.",
        spec.model);
  }
  throw bad_input(
      "{} gives outputs of the shape {}, but the labels need {}: one for each class, or for each target. "
      "Change its last layer, or --task.",
      spec.model, format_shape(found), counted(spec.outputs, "output"));
}

Value onnx_forward(Value x, const ModelSpec& spec) {
  const OnnxInput input = input_of_onnx(spec.graph);
  const std::optional<Shape> direct = fitted(input.shape, x.shape);
  const bool moves =
      spec.layout.ends_with('C') && without_ones(input.shape).size() > 1 && (input.has_channels || !direct);
  const std::optional<Shape> shape = moves ? fitted(input.shape, with_last_axis_first(x.shape)) : direct;
  if (!shape) throw other_samples(spec, input.shape, x.shape);
  const auto has_classes_first = [&](const Shape& output) {
    return class_axis_of(output, spec.positions,
                         spec.has_classes_last ? ClassAxis::last : ClassAxis::first) == ClassAxis::first;
  };
  const OnnxImport options{*shape, moves, spec.frozen_patterns(), has_classes_first};
  if (const auto failure = failure_of([&] { x = import_onnx(spec.graph, x, options); }))
    throw Error(failure->code(), "{} cannot be used: {}.", spec.model, failure->what());
  if (spec.outputs == 0) return x;
  require_outputs(spec, x.shape);
  Shape rows = spec.positions;
  rows.push_back(spec.outputs);
  return reshape(x, rows);
}

SampleLayout layout_for_onnx(const ModelSpec& spec, const Shape& found) {
  const OnnxInput input = input_of_onnx(spec.graph);
  if (!input.has_channels) return {found};
  const Shape& wanted = input.shape;
  const std::string spatial = std::array{"L", "HW", "DHW"}.at(wanted.size() - 2);
  const std::optional<Shape> direct = fitted(wanted, found);
  if (direct && wanted[0] == 1 && found.size() == spatial.size()) return {found, spatial};
  if (direct) return {*direct, "C" + spatial};
  if (found.size() == wanted.size() && fitted(wanted, with_last_axis_first(found)))
    return {found, spatial + "C"};
  throw other_samples(spec, wanted, found);
}

}  // namespace

bool is_onnx_name(const std::string& url) { return lower_case(url).ends_with(".onnx"); }

ClassAxis class_axis_for(const ModelSpec& spec, const Shape& labels) {
  const Shape output = spec.build().output_shape();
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

Architecture onnx_architecture() {
  return {.name = "an ONNX file",
          .forward = onnx_forward,
          .describe = [](const ModelSpec& spec) { return spec.model; },
          .options = [](const ModelOptions& /*given*/) { return Options(); },
          .has_channels = true,
          .is_imported = true,
          .without_batch_norm = "--model a file with GroupNorm in its place",
          .index_limit = [](const ModelSpec& spec) { return input_of_onnx(spec.graph).index_limit; },
          .layout_for = layout_for_onnx,
          .exported_name = decoded_name,
          .metadata =
              [](const ModelSpec& /*spec*/) {
                return std::map<std::string, std::string>{{"architecture", "onnx"}};
              },
          .constant_tensors = [](const ModelSpec& spec) { return buffers_of_onnx(spec.graph); }};
}

}  // namespace codistill
