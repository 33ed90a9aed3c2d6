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

Error other_samples(const std::string& model, const OnnxInput& input, const SampleLayout& found) {
  return bad_input(
      "{} takes samples of the shape {}{}, but the data's are {}{}. Export it with an example of the data's "
      "shape.",
      model, format_free_shape(input.shape), input.name.empty() ? "" : " as " + excerpt(input.name),
      format_shape(found.shape), found.axes.empty() ? "" : fmt::format(" (--layout {})", found.axes));
}

/// An only input goes without its name in messages.
std::vector<OnnxInput> inputs_of(const ModelSpec& spec) {
  std::vector<OnnxInput> inputs = inputs_of_onnx(spec.graph);
  if (inputs.size() == 1) inputs.front().name.clear();
  return inputs;
}

OnnxImport::Input fitted_input(const Value& row, const RowPart& part, const OnnxInput& input,
                               const std::string& model) {
  const Shape& found = part.layout.shape;
  const std::optional<Shape> direct = fitted_shape(input.shape, found);
  const bool moves = part.layout.has_channels_last() && without_ones(input.shape).size() > 1 &&
                     (input.has_channels || !direct);
  const std::optional<Shape> shape = moves ? fitted_shape(input.shape, with_last_axis_first(found)) : direct;
  if (!shape) throw other_samples(model, input, part.layout);
  return {copy_view(row, {part.first, {element_count(found)}, {1}}), *shape, moves};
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
  throw bad_input(
      "{} gives outputs of the shape {}, but the labels need {}: one for each class, or for each target. "
      "Change its last layer, or --task.",
      spec.model, format_shape(found), counted(spec.outputs, "output"));
}

Value onnx_forward(Value x, const ModelSpec& spec) {
  const std::vector<OnnxInput> inputs = inputs_of(spec);
  std::vector<RowPart> parts = spec.parts;
  if (parts.empty()) parts.push_back({{x.shape, spec.layout}});
  if (parts.size() != inputs.size())
    throw bad_input("{} has {}, but the data gives {}.", spec.model, counted(std::ssize(inputs), "input"),
                    parts.size());
  const auto has_classes_first = [&](const Shape& output) {
    return class_axis_of(output, spec.positions,
                         spec.has_classes_last ? ClassAxis::last : ClassAxis::first) == ClassAxis::first;
  };
  OnnxImport options{{}, spec.frozen_patterns(), has_classes_first};
  for (std::size_t i = 0; i < inputs.size(); ++i)
    options.inputs.push_back(fitted_input(x, parts[i], inputs[i], spec.model));
  if (const auto failure = failure_of([&] { x = import_onnx(spec.graph, options); }))
    throw Error(failure->code(), "{} cannot be used: {}.", spec.model, failure->what());
  if (spec.outputs == 0) return x;
  require_outputs(spec, x.shape);
  Shape rows = spec.positions;
  rows.push_back(spec.outputs);
  return reshape(x, rows);
}

}  // namespace

bool is_onnx_name(const std::string& url) { return lower_case(url).ends_with(".onnx"); }

std::optional<Shape> fitted_shape(Shape wanted, const Shape& found) {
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

std::string format_free_shape(const Shape& shape) {
  std::vector<std::string> extents;
  for (const Index extent : shape) extents.push_back(extent == 0 ? "any" : std::to_string(extent));
  return fmt::format("[{}]", fmt::join(extents, ", "));
}

SampleLayout layout_for_input(const std::string& model, const OnnxInput& input, const Shape& found) {
  if (!input.has_channels) return {found};
  const Shape& wanted = input.shape;
  const std::string spatial = std::array{"L", "HW", "DHW"}.at(wanted.size() - 2);
  const std::optional<Shape> direct = fitted_shape(wanted, found);
  if (direct && wanted[0] == 1 && found.size() == spatial.size()) return {found, spatial};
  if (direct) return {*direct, "C" + spatial};
  if (found.size() == wanted.size() && fitted_shape(wanted, with_last_axis_first(found)))
    return {found, spatial + "C"};
  throw other_samples(model, input, {found});
}

Architecture onnx_architecture() {
  return {
      .name = "an ONNX file",
      .forward = onnx_forward,
      .describe = [](const ModelSpec& spec) { return spec.model; },
      .options = [](const ModelOptions& /*given*/) { return Options(); },
      .has_channels = true,
      .is_imported = true,
      .without_batch_norm = "--model a file with GroupNorm in its place",
      .index_limit =
          [](const ModelSpec& spec) { return spec.parts.empty() ? inputs_of(spec).front().index_limit : 0; },
      .layout_for =
          [](const ModelSpec& spec, const Shape& found) {
            return layout_for_input(spec.model, inputs_of(spec).front(), found);
          },
      .exported_name = decoded_name,
      .metadata =
          [](const ModelSpec& /*spec*/) {
            return std::map<std::string, std::string>{{"architecture", "onnx"}};
          },
      .constant_tensors = [](const ModelSpec& spec) { return buffers_of_onnx(spec.graph); }};
}

}  // namespace codistill
