#include <cmath>

#include "codistill/core/text.hpp"
#include "codistill/data/categories.hpp"
#include "codistill/models/onnx.hpp"
#include "codistill/storage/output_file.hpp"
#include "codistill/weights/saved_model.hpp"

namespace codistill {
namespace {

/// An offset or a scale for each feature, as the smallest tensor that broadcasts to them.
std::string normalization_tensor(OnnxBuilder& onnx, const std::vector<float>& values, const ModelSpec& spec) {
  if (std::ranges::count(values, values[0]) == std::ssize(values)) return onnx.scalar(values[0]);
  if (spec.layout.empty()) return onnx.floats(values, spec.input_shape);
  const SampleLayout layout = spec.sample_layout();
  Shape shape(layout.has_channels_first() ? layout.shape.size() : 1, 1);
  shape[0] = layout.channels();
  return onnx.floats(layout.of_channels(values), shape);
}

constexpr Index kFloat = 1, kBool = 9;

/// From [batch, columns] to [batch, features]. A category comes as its index in the column's list, or as
/// itself where all are numbers. A missing value is NaN.
std::string add_encoding(OnnxBuilder& onnx, const std::string& x, const FeatureEncoding& encoding) {
  using Feature = FeatureEncoding::Feature;
  Shape sources;
  std::vector<float> fills, codes, is_number, marks_missing;
  std::map<Index, bool> has_numbers;
  for (const auto& [column, names] : encoding.categories)
    has_numbers[column] = std::ranges::all_of(names, [](const std::string& name) {
      return name.empty() || (parse_number<float>(name) && category_name(*parse_number<float>(name)) == name);
    });
  for (const Feature& feature : encoding.features()) {
    const std::string name = feature.kind == Feature::category
                                 ? encoding.categories.at(feature.column)[feature.category_number]
                                 : "";
    sources.push_back(feature.column);
    fills.push_back(encoding.means.empty() ? NAN : encoding.means[feature.column]);
    codes.push_back(has_numbers[feature.column] ? parse_number<float>(name).value_or(NAN)
                                                : static_cast<float>(feature.category_number));
    is_number.push_back(feature.kind == Feature::number ? 1 : 0);
    marks_missing.push_back(feature.kind != Feature::number && name.empty() ? 1 : 0);
  }
  const auto each = [&](const std::vector<float>& values) {
    return onnx.floats(values, {std::ssize(values)});
  };
  const auto cast = [&](const std::string& tensor, Index type) {
    return onnx.add("Cast", {tensor}, {{"to", type}});
  };
  const std::string values = onnx.add("Gather", {x, onnx.integers(sources)}, {{"axis", Index{1}}});
  const std::string is_missing = onnx.add("IsNaN", {values});
  const std::string flags = onnx.add("Where", {cast(each(marks_missing), kBool), cast(is_missing, kFloat),
                                               cast(onnx.add("Equal", {values, each(codes)}), kFloat)});
  return onnx.add(
      "Where", {cast(each(is_number), kBool), onnx.add("Where", {is_missing, each(fills), values}), flags});
}

std::string add_input(OnnxBuilder& onnx, const SavedModel& model, const OnnxExport& exported) {
  std::string x = exported.input.name;
  if (exported.takes_integers) x = onnx.add("Cast", {x}, {{"to", kFloat}});
  if (const FeatureEncoding& encoding = model.data.features) {
    x = add_encoding(onnx, onnx.reshape(x, exported.input.shape, {encoding.width}), encoding);
    x = onnx.reshape(x, {std::ssize(model.scale)}, model.specs.front().input_shape);
  }
  const auto apply = [&](const char* type, const std::vector<float>& values, float neutral) {
    if (std::ranges::count(values, neutral) < std::ssize(values))
      x = onnx.add(type, {x, normalization_tensor(onnx, values, model.specs.front())});
  };
  apply("Sub", model.offset, 0);
  apply("Div", model.scale, 1);
  return onnx.rename(x, kOnnxModelInput);
}

/// What `predict` writes, under the same name. A language model gives it for every token of the vocabulary.
TensorSpec add_output(OnnxBuilder& onnx, std::string y, const Graph& graph, const DataSpec& data) {
  const OutputFormat format = make_task(data)->output_format();
  const bool has_classes_first = data.class_axis == ClassAxis::first;
  Shape shape = graph.output_shape();
  if (has_classes_first) y = onnx.channels_first(y, std::ssize(shape));
  if (!data.tokens) shape = format.shape;
  if (data.task == TaskKind::regress) y = onnx.reshape(y, graph.output_shape(), shape);
  y = onnx.rename(y, kOnnxModelOutput);
  if (data.targets) {
    std::vector<float> scales, offsets;
    for (Index output = 0; output < element_count(shape); ++output) {
      scales.push_back(static_cast<float>(data.targets.scale(output)));
      offsets.push_back(static_cast<float>(data.targets.offset(output)));
    }
    y = onnx.add("Add", {onnx.add("Mul", {y, onnx.floats(scales, shape)}), onnx.floats(offsets, shape)});
  }
  if (data.task != TaskKind::regress)
    y = onnx.add(data.tokens ? "LogSoftmax" : "Softmax", {y}, {{"axis", Index{has_classes_first ? 1 : -1}}});
  return {onnx.rename(y, OnnxBuilder::free_name(graph, format.dataset)), shape};
}

}  // namespace

void write_onnx(const SavedModel& model, const safetensors::Metadata& metadata, const std::string& path) {
  const ModelSpec& spec = model.specs.front();
  const Model built(spec.build_plain());
  const StoredWeights& stored = model.weights.front();
  const TensorNames names = match_tensors(stored, spec, built);
  OnnxBuilder onnx;
  OnnxExport exported{
      .input = {OnnxBuilder::free_name(built.graph(), "input"),
                model.data.features && model.data.features.width != element_count(spec.input_shape)
                    ? Shape{model.data.features.width}
                    : spec.input_shape},
      .takes_integers = model.data.tokens || model.data.index_limit > 0,
      .metadata = metadata};
  const std::string y = onnx.add_graph(built.graph(), add_input(onnx, model, exported));
  exported.output = add_output(onnx, y, built.graph(), model.data);
  exported.model_input = spec.input_shape;
  exported.nodes = onnx.nodes_for(exported.output.name);
  exported.constants = onnx.constants();
  exported.weights.assign(built.graph().parameters().begin(), built.graph().parameters().end());
  exported.read = [&](const TensorSpec& tensor) {
    require_shape(stored, names.at(tensor.name), tensor.shape);
    return stored.read(names.at(tensor.name), {0, element_count(tensor.shape)});
  };
  OutputFile(path, model.files()).write([&](const OpenFile& file) { file.write(serialize_onnx(exported)); });
}

}  // namespace codistill
