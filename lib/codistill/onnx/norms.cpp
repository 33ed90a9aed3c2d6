#include "codistill/core/text.hpp"
#include "codistill/onnx/importer.hpp"

// Batch, group, instance, layer and RMS norm.
namespace codistill::importing {
namespace {

/// The decimal number that a float attribute stands for, so that 1e-5 and 0.9 are what a built-in model has.
double decimal_attribute(const Node& node, const std::string& name, float otherwise) {
  const double value =
      parse_number<double>(fmt::format("{}", static_cast<float>(node.real(name, otherwise)))).value_or(-1);
  if (!(value >= 0 && value <= 1e6)) throw bad_input("its {} is {}", name, value);
  return value;
}

double epsilon_of(const Node& node) { return decimal_attribute(node, "epsilon", 1e-5F); }

Index channels_of(const OnnxTensor& x) { return x.shape()[axis_in(1, x.rank())]; }

OnnxTensor filled(double value, Index count) {
  return OnnxTensor::scalar(value).with_rank(1).expanded({count});
}

/// To [channels, 1, ...], which broadcasts along x.
OnnxTensor by_channel(const OnnxTensor& vector, const OnnxTensor& x) {
  Shape shape(x.rank() - 1, 1);
  shape[0] = channels_of(x);
  return vector.reshaped(shape);
}

OnnxTensor layer_norm_of(Graph& graph, const OnnxTensor& x, Index first_axis, double epsilon,
                         const OnnxTensor& weight, const OnnxTensor& bias) {
  Shape axes = all_axes(x.rank());
  axes.erase(axes.begin(), axes.begin() + first_axis);
  const Index width = element_count(extents_of(x.shape(), axes));
  if (width > 1 << 30)
    throw bad_input("it normalises {} values at once, which is too many", format_count(width));
  return map_value(graph, x, axes, [&](const Value& value) {
    const Value rows = axes.size() == 1 ? value : reshape(value, {element_count(value.shape) / width, width});
    return layer_norm(rows, epsilon, {layer_parameter(weight, width), layer_parameter(bias, width)});
  });
}

OnnxTensor group_norm_of(Graph& graph, const OnnxTensor& x, Index groups, double epsilon,
                         const OnnxTensor& weight, const OnnxTensor& bias) {
  const Index channels = channels_of(x);
  if (groups < 1 || channels % groups != 0)
    throw bad_input("{} groups do not divide {}", groups, counted(channels, "channel"));
  for (Index axis = 1; axis < x.rank(); ++axis) x.require_within_sample(axis);
  if (x.sample_shape()[0] == 1 && weight.as_parameter() && bias.as_parameter()) {
    return map_value(graph, x, {1}, [&](const Value& value) {
      return norm(value, groups, {epsilon},
                  {layer_parameter(weight, channels), layer_parameter(bias, channels)});
    });
  }
  // A sample of several images has statistics for each.
  const Index rows = x.shape()[0], width = element_count(x.shape()) / std::max<Index>(rows, 1) / groups;
  const OnnxTensor y =
      layer_norm_of(graph, x.reshaped({rows, groups, width}), 2, epsilon, filled(1, width), filled(0, width));
  const OnnxTensor scaled =
      elementwise(graph, Binary::multiply, y.reshaped(x.shape()), by_channel(weight, x));
  return elementwise(graph, Binary::add, scaled, by_channel(bias, x));
}

OnnxTensor batch_norm_in_evaluation(const Node& node) {
  Graph& graph = node.graph;
  const OnnxTensor& x = node.input(0);
  node.attribute("momentum");
  const OnnxTensor variance =
      elementwise(graph, Binary::add, node.input(4), OnnxTensor::scalar(epsilon_of(node)));
  const OnnxTensor scale =
      elementwise(graph, Binary::divide, node.input(1), elementwise(graph, {Unary::sqrt}, variance));
  const OnnxTensor centred = elementwise(graph, Binary::subtract, x, by_channel(node.input(3), x));
  return elementwise(graph, Binary::add, elementwise(graph, Binary::multiply, centred, by_channel(scale, x)),
                     by_channel(node.input(2), x));
}

// PyTorch's newer exporter writes training_mode=0 even in training, so that attribute decides nothing.
OnnxTensor import_batch_norm(const Node& node) {
  const OnnxTensor& x = node.input(0);
  if (node.integer("spatial", 1) != 1) throw bad_input("it must be spatial");
  if (node.is_frozen(3) || node.is_frozen(4)) return batch_norm_in_evaluation(node);
  std::vector<Parameter> parameters;
  for (int i = 1; i <= 4; ++i) parameters.push_back(layer_parameter(node.input(i), channels_of(x)));
  if (parameters[2].is_trained() || parameters[3].is_trained())
    throw bad_input("its running statistics are also used as weights");
  const NormOptions options{epsilon_of(node), *parse_number<double>(fmt::format(
                                                  "{:.9g}", 1 - decimal_attribute(node, "momentum", 0.9F)))};
  return map_value(node.graph, x, {1},
                   [&](const Value& value) { return norm(value, 0, options, parameters); });
}

OnnxTensor import_instance_norm(const Node& node) {
  return group_norm_of(node.graph, node.input(0), channels_of(node.input(0)), epsilon_of(node), node.input(1),
                       node.input(2));
}

OnnxTensor import_group_norm(const Node& node) {
  const Index groups = node.integer("num_groups", 0), channels = channels_of(node.input(0));
  // Opset 18 has a weight and a bias for each group, and 21 for each channel.
  const auto for_channels = [&](const OnnxTensor& given) {
    if (groups < 1 || element_count(given.shape()) == channels) return given;
    return given.reshaped({groups, 1}).tiled(1, channels / groups).reshaped({channels});
  };
  return group_norm_of(node.graph, node.input(0), groups, epsilon_of(node), for_channels(node.input(1)),
                       for_channels(node.input(2)));
}

OnnxTensor import_layer_norm(const Node& node) {
  const OnnxTensor &x = node.input(0), &weight = node.input(1);
  const OnnxTensor bias = node.has_input(2) ? node.input(2) : filled(0, element_count(weight.shape()));
  return layer_norm_of(node.graph, x, axis_in(node.integer("axis", -1), x.rank()), epsilon_of(node), weight,
                       bias);
}

OnnxTensor import_rms_norm(const Node& node) {
  const OnnxTensor& x = node.input(0);
  Shape axes = all_axes(x.rank());
  axes.erase(axes.begin(), axes.begin() + axis_in(node.integer("axis", -1), x.rank()));
  Graph& graph = node.graph;
  const OnnxTensor mean_square = sum_along(graph, elementwise(graph, Binary::multiply, x, x), axes, true);
  const OnnxTensor size =
      elementwise(graph, {Unary::sqrt},
                  elementwise(graph, Binary::add, mean_square, OnnxTensor::scalar(epsilon_of(node))));
  return elementwise(graph, Binary::multiply, elementwise(graph, Binary::divide, x, size), node.input(1));
}

}  // namespace

// Reshape to [batch, groups, rest], InstanceNormalization, Reshape back, Mul, Add.
std::optional<OnnxTensor> as_group_norm(const Node& add) {
  const auto scale = add.writer_of(0, "Mul", true);
  const auto back = scale ? scale->writer_of(0, "Reshape", true) : std::nullopt;
  const auto instance = back ? back->writer_of(0, "InstanceNormalization", true) : std::nullopt;
  const auto grouped = instance ? instance->writer_of(0, "Reshape", true) : std::nullopt;
  if (!grouped || instance->input(1).uniform_value() != 1 || instance->input(2).uniform_value() != 0)
    return std::nullopt;
  const OnnxTensor &x = grouped->input(0), &weight = scale->input(1), &bias = add.input(1);
  if (x.rank() < 2 || x.shape() != scale->input(0).shape() || x.shape()[0] != instance->input(0).shape()[0])
    return std::nullopt;
  Shape along_channels(x.rank(), 1);
  along_channels[1] = channels_of(x);
  const auto is_by_channel = [&](const OnnxTensor& vector) {
    return vector.with_rank(x.rank()).shape() == along_channels && vector.as_parameter();
  };
  const Index groups = channels_of(instance->input(0));
  if (!is_by_channel(weight) || !is_by_channel(bias) || channels_of(x) % groups != 0) return std::nullopt;
  return group_norm_of(add.graph, x, groups, epsilon_of(*instance), weight, bias);
}

OperatorTable norm_operators() {
  return {{"BatchNormalization", {import_batch_norm}},
          {"GroupNormalization", {import_group_norm}},
          {"InstanceNormalization", {import_instance_norm}},
          {"LayerNormalization", {import_layer_norm}},
          {"RMSNormalization", {import_rms_norm}}};
}

}  // namespace codistill::importing
