#include <cmath>

#include "codistill/core/text.hpp"
#include "codistill/data/categories.hpp"
#include "codistill/data/model_inputs.hpp"
#include "codistill/models/onnx.hpp"
#include "codistill/storage/output_file.hpp"
#include "codistill/weights/saved_model.hpp"

namespace codistill {
namespace {

/// An offset or a scale for each feature, as the smallest tensor that broadcasts to them.
std::string normalization_tensor(OnnxBuilder& onnx, const std::vector<float>& values,
                                 const SampleLayout& layout) {
  if (std::ranges::count(values, values[0]) == std::ssize(values)) return onnx.scalar(values[0]);
  if (layout.axes.empty()) return onnx.floats(values, layout.shape);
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

std::string add_normalization(OnnxBuilder& onnx, std::string x, const SavedModel& model,
                              const RowPart& part) {
  const auto apply = [&](const char* type, const std::vector<float>& all, float neutral) {
    const std::vector<float> values(all.begin() + part.first, all.begin() + part.columns().end());
    if (std::ranges::count(values, neutral) < std::ssize(values))
      x = onnx.add(type, {x, normalization_tensor(onnx, values, part.layout)});
  };
  apply("Sub", model.offset, 0);
  apply("Div", model.scale, 1);
  return x;
}

std::string as_floats(OnnxBuilder& onnx, const InputSpec& input) {
  return input.dtype == DType::int32 ? onnx.add("Cast", {input.name}, {{"to", kFloat}}) : input.name;
}

std::string add_input(OnnxBuilder& onnx, const SavedModel& model, const Graph& graph, OnnxExport& exported) {
  const ModelSpec& spec = model.specs.front();
  const FeatureEncoding& encoding = model.data.features;
  const InputSpec input{{OnnxBuilder::free_name(graph, "input"),
                         encoding && encoding.width != element_count(spec.input_shape) ? Shape{encoding.width}
                                                                                       : spec.input_shape},
                        model.data.tokens || model.data.index_limit > 0 ? DType::int32 : DType::float32};
  exported.inputs = {input};
  exported.model_input = spec.input_shape;
  std::string x = as_floats(onnx, input);
  if (encoding) {
    x = add_encoding(onnx, onnx.reshape(x, input.shape, {encoding.width}), encoding);
    x = onnx.reshape(x, {std::ssize(model.scale)}, spec.input_shape);
  }
  return onnx.rename(add_normalization(onnx, x, model, {spec.sample_layout()}), kOnnxModelInput);
}

/// Each keeps the name that it had in the user's file. The graph takes them side by side.
std::string add_several_inputs(OnnxBuilder& onnx, const SavedModel& model, const Graph& graph,
                               OnnxExport& exported) {
  const std::vector<InputArray>& arrays = model.data.schema.arrays;
  const std::vector<float>& means = model.data.features.means;
  std::vector<std::string> flat;
  for (const InputArray& array : arrays) {
    const RowPart part{{array.shape}, columns_of_array(arrays, std::ssize(flat)).first};
    const InputSpec& input = exported.inputs.emplace_back(InputSpec{
        {OnnxBuilder::free_name(graph, array.input.empty() ? array.name : array.input), array.shape},
        array.index_limit > 0 ? DType::int32 : DType::float32});
    std::string x = as_floats(onnx, input);
    if (!means.empty()) {
      const std::string fills =
          onnx.floats({means.begin() + part.first, means.begin() + part.columns().end()}, array.shape);
      x = onnx.add("Where", {onnx.add("IsNaN", {x}), fills, x});
    }
    x = onnx.rename(add_normalization(onnx, x, model, part),
                    fmt::format("{}/{}", kOnnxModelInput, input.name));
    flat.push_back(onnx.reshape(x, array.shape, {part.columns().count}));
  }
  return onnx.add("Concat", flat, {{"axis", Index{1}}});
}

/// What `predict` writes, under the same name. A language model gives it for every token of the vocabulary.
TensorSpec add_output(OnnxBuilder& onnx, std::string y, const Graph& graph, const DataSpec& data) {
  const OutputFormat format = make_task(data)->output_format();
  const bool has_classes_first = data.class_axis == ClassAxis::first;
  Shape shape = graph.output_shape();
  if (has_classes_first) y = onnx.channels_first(y, std::ssize(shape));
  if (!data.tokens) shape = format.shape;
  const bool has_classes = data.task == TaskKind::classify || data.tokens;
  if (!has_classes) y = onnx.reshape(y, graph.output_shape(), shape);
  y = onnx.rename(y, kOnnxModelOutput);
  if (data.targets) {
    std::vector<float> scales, offsets;
    for (Index output = 0; output < element_count(shape); ++output) {
      scales.push_back(static_cast<float>(data.targets.scale(output)));
      offsets.push_back(static_cast<float>(data.targets.offset(output)));
    }
    y = onnx.add("Add", {onnx.add("Mul", {y, onnx.floats(scales, shape)}), onnx.floats(offsets, shape)});
  }
  if (data.task == TaskKind::multi_label) y = onnx.add("Sigmoid", {y});
  if (has_classes)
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
  OnnxExport exported{.metadata = metadata};
  const auto add_inputs = model.data.schema.has_several_inputs ? add_several_inputs : add_input;
  const std::string y = onnx.add_graph(built.graph(), add_inputs(onnx, model, built.graph(), exported));
  exported.output = add_output(onnx, y, built.graph(), model.data);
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
