#include <cmath>

#include "codistill/onnx/ends.hpp"
#include "codistill/onnx/onnx.hpp"

// What a stored graph tells before any data is seen.
namespace codistill {
namespace {

using namespace importing;

/// visit(node, input) for each place that an input of the graph reaches through operators of these types
/// alone.
void follow_input(const proto::GraphProto& graph, const std::string& input,
                  const std::set<std::string>& through,
                  const std::function<void(const proto::NodeProto&, int)>& visit) {
  std::set<std::string> reached{input};
  for (const proto::NodeProto& node : graph.node()) {
    for (int i = 0; i < node.input_size(); ++i) {
      if (!reached.contains(node.input(i))) continue;
      visit(node, i);
      if (i == 0 && through.contains(node.op_type()))
        reached.insert(node.output().begin(), node.output().end());
    }
  }
}

/// The rows of the largest embedding that takes the input as it is.
Index index_limit_of(const proto::GraphProto& graph, const std::string& name) {
  constexpr Index kExactInFloats = 1 << 24;
  std::map<std::string, Index> rows;
  for (const proto::TensorProto& table : graph.initializer())
    rows[table.name()] = table.dims_size() > 0 ? table.dims(0) : 0;
  Index limit = 0;
  follow_input(graph, name, {"Cast", "Identity", "Reshape", "Squeeze", "Transpose", "Unsqueeze"},
               [&](const proto::NodeProto& node, int input) {
                 if (node.op_type() == "Gather" && input == 1) limit = std::max(limit, rows[node.input(0)]);
               });
  return limit > 0 ? std::min(limit, kExactInFloats) : kExactInFloats;
}

OnnxInput describe_input(const proto::GraphProto& graph, const proto::ValueInfoProto& info) {
  const auto& type = info.type().tensor_type();
  const std::string prefix = kOnnxModelInput + std::string("/");
  OnnxInput input{info.name().substr(info.name().starts_with(prefix) ? prefix.size() : 0)};
  for (int axis = 1; axis < type.shape().dim_size(); ++axis)
    input.shape.push_back(std::max<Index>(type.shape().dim(axis).dim_value(), 0));
  checked_size(input.shape);
  if (type_of(type.elem_type()) != OnnxTensor::real) {
    input.index_limit =
        type_of(type.elem_type()) == OnnxTensor::boolean ? 2 : index_limit_of(graph, info.name());
    return input;
  }
  const bool has_spatial_axes = input.shape.size() >= 2 && input.shape.size() <= 4;
  follow_input(graph, info.name(),
               {"Add", "AveragePool", "BatchNormalization", "Cast", "CastLike", "Div", "Dropout", "Identity",
                "MaxPool", "Mul", "Pad", "Resize", "Sub"},
               [&](const proto::NodeProto& node, int number) {
                 if (has_spatial_axes && number == 0 && node.op_type().starts_with("Conv"))
                   input.has_channels = true;
               });
  input.scales_bytes = scales_bytes(graph, info.name(), [](const proto::TensorProto& tensor) {
    const bool has_values = tensor.doc_string() != kWeightRole && tensor.doc_string() != kStatisticRole;
    return has_values ? constant_of(tensor).values() : std::vector<double>{NAN};
  });
  return input;
}

}  // namespace

std::vector<OnnxInput> inputs_of_onnx(const std::string& graph) {
  const proto::ModelProto model = parse_graph(graph);
  std::vector<OnnxInput> inputs;
  for (const proto::ValueInfoProto& info : model.graph().input())
    inputs.push_back(describe_input(model.graph(), info));
  return inputs;
}

std::map<std::string, ConstantTensor> buffers_of_onnx(const std::string& graph) {
  const proto::ModelProto model = parse_graph(graph);
  std::map<std::string, ConstantTensor> buffers;
  for (const proto::TensorProto& tensor : model.graph().initializer()) {
    if (tensor.doc_string() == kBufferRole)
      buffers[tensor.name()] = {shape_of(tensor), constant_of(tensor).as_parameter()->values};
  }
  return buffers;
}

}  // namespace codistill
