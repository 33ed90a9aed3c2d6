#include "codistill/onnx/importer.hpp"
#include "codistill/onnx/onnx.hpp"

// What a stored graph tells before any data is seen.
namespace codistill {
namespace {

using namespace importing;

/// visit(node, input) for each place that the graph's input reaches through operators of these types alone.
void follow_input(const proto::GraphProto& graph, const std::set<std::string>& through,
                  const std::function<void(const proto::NodeProto&, int)>& visit) {
  std::set<std::string> reached{graph.input(0).name()};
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
Index index_limit_of(const proto::GraphProto& graph) {
  constexpr Index kExactInFloats = 1 << 24;
  std::map<std::string, Index> rows;
  for (const proto::TensorProto& table : graph.initializer())
    rows[table.name()] = table.dims_size() > 0 ? table.dims(0) : 0;
  Index limit = 0;
  follow_input(graph, {"Cast", "Identity", "Reshape", "Squeeze", "Transpose", "Unsqueeze"},
               [&](const proto::NodeProto& node, int input) {
                 if (node.op_type() == "Gather" && input == 1) limit = std::max(limit, rows[node.input(0)]);
               });
  return limit > 0 ? std::min(limit, kExactInFloats) : kExactInFloats;
}

}  // namespace

OnnxInput input_of_onnx(const std::string& graph) {
  const proto::ModelProto model = parse_graph(graph);
  const auto& type = model.graph().input(0).type().tensor_type();
  OnnxInput input;
  for (int axis = 1; axis < type.shape().dim_size(); ++axis)
    input.shape.push_back(std::max<Index>(type.shape().dim(axis).dim_value(), 0));
  checked_size(input.shape);
  if (type_of(type.elem_type()) != OnnxTensor::real) {
    input.index_limit = index_limit_of(model.graph());
    return input;
  }
  const bool has_spatial_axes = input.shape.size() >= 2 && input.shape.size() <= 4;
  follow_input(model.graph(),
               {"Add", "AveragePool", "BatchNormalization", "Cast", "CastLike", "Div", "Dropout", "Identity",
                "MaxPool", "Mul", "Pad", "Resize", "Sub"},
               [&](const proto::NodeProto& node, int number) {
                 if (has_spatial_axes && number == 0 && node.op_type().starts_with("Conv"))
                   input.has_channels = true;
               });
  return input;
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
