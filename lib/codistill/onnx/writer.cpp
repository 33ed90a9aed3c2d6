#include "codistill/core/system.hpp"
#include "codistill/core/text.hpp"
#include "codistill/onnx/onnx.hpp"
#include "codistill/onnx/tensor_data.hpp"

namespace codistill {
namespace {

namespace proto = ONNX_NAMESPACE;

void describe_tensor(const TensorSpec& tensor, bool holds_integers, proto::ValueInfoProto& info) {
  info.set_name(tensor.name);
  auto& type = *info.mutable_type()->mutable_tensor_type();
  type.set_elem_type(holds_integers ? proto::TensorProto::INT64 : proto::TensorProto::FLOAT);
  type.mutable_shape()->add_dim()->set_dim_param("batch");
  for (const Index extent : tensor.shape) type.mutable_shape()->add_dim()->set_dim_value(extent);
}

template <class T>
void fill_tensor(const Shape& shape, const std::vector<T>& values, proto::TensorProto& tensor) {
  tensor.set_data_type(std::is_same_v<T, float> ? proto::TensorProto::FLOAT : proto::TensorProto::INT64);
  for (const Index extent : shape) tensor.add_dims(extent);
  tensor.set_raw_data(std::string(reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T)));
}

proto::NodeProto& add_node(proto::GraphProto& graph, const std::string& type, const std::string& output) {
  proto::NodeProto& node = *graph.add_node();
  node.set_op_type(type);
  node.set_name(output);
  node.add_output(output);
  return node;
}

/// As a node, so that only weights are initializers.
void add_constant(proto::GraphProto& graph, const std::string& name, const OnnxBuilder::Constant& constant) {
  proto::AttributeProto& value = *add_node(graph, "Constant", name).add_attribute();
  value.set_name("value");
  value.set_type(proto::AttributeProto::TENSOR);
  std::visit([&](const auto& values) { fill_tensor(constant.shape, values, *value.mutable_t()); },
             constant.values);
}

void add_attributes(const OnnxBuilder::Attributes& attributes, proto::NodeProto& node) {
  for (const auto& [name, value] : attributes) {
    proto::AttributeProto& attribute = *node.add_attribute();
    attribute.set_name(name);
    if (const auto* integer = std::get_if<Index>(&value)) {
      attribute.set_type(proto::AttributeProto::INT);
      attribute.set_i(*integer);
    } else if (const auto* real = std::get_if<float>(&value)) {
      attribute.set_type(proto::AttributeProto::FLOAT);
      attribute.set_f(*real);
    } else {
      attribute.set_type(proto::AttributeProto::INTS);
      for (const Index item : std::get<Shape>(value)) attribute.add_ints(item);
    }
  }
}

}  // namespace

std::string serialize_onnx(const OnnxExport& exported) {
  constexpr Index kIrVersion = 8;  // That of the opset.
  constexpr double kLargestFile = 2e9;
  double bytes = 0;
  for (const TensorSpec& weight : exported.weights)
    bytes += static_cast<double>(element_count(weight.shape)) * sizeof(float);
  if (bytes > kLargestFile)
    throw bad_input("the weights take {}, but an ONNX file holds 2 GB. Export them as safetensors.",
                    format_bytes(bytes));

  proto::ModelProto model;
  model.set_ir_version(kIrVersion);
  model.set_producer_name("codistill");
  model.set_producer_version(std::string(version()));
  model.add_opset_import()->set_version(OnnxBuilder::kOpset);
  for (const auto& [key, value] : exported.metadata) {
    auto& entry = *model.add_metadata_props();
    entry.set_key(key);
    entry.set_value(value);
  }
  proto::GraphProto& graph = *model.mutable_graph();
  graph.set_name("model");
  for (const InputSpec& input : exported.inputs)
    describe_tensor(input, input.dtype == DType::int32, *graph.add_input());
  describe_tensor(exported.output, false, *graph.add_output());
  if (!exported.model_input.empty() && exported.model_input != exported.inputs.front().shape)
    describe_tensor({kOnnxModelInput, exported.model_input}, false, *graph.add_value_info());
  for (const TensorSpec& weight : exported.weights) {
    proto::TensorProto& tensor = *graph.add_initializer();
    tensor.set_name(decoded_name(weight.name));
    fill_tensor(weight.shape, exported.read(weight), tensor);
  }
  auto unwritten = exported.constants;
  for (const OnnxBuilder::Node& own : exported.nodes) {
    for (const std::string& input : own.inputs) {
      if (const auto constant = unwritten.extract(input)) add_constant(graph, input, constant.mapped());
    }
    proto::NodeProto& node = add_node(graph, own.type, own.output);
    for (const std::string& input : own.inputs) node.add_input(decoded_name(input));
    add_attributes(own.attributes, node);
  }
  std::string text;
  if (!model.SerializeToString(&text))
    throw bad_input("the model is too large for an ONNX file. Export it as safetensors.");
  return text;
}

}  // namespace codistill
