#pragma once

#include <onnx/onnx_pb.h>

#include <cstring>

#include "codistill/models/onnx.hpp"
#include "codistill/nn/network.hpp"
#include "storage/scratch_folder.hpp"
#include "support/networks.hpp"

namespace codistill::testing {

namespace proto = ONNX_NAMESPACE;

inline proto::NodeProto make_node(const std::string& type, const std::vector<std::string>& inputs,
                                  const std::string& output, const std::map<std::string, Shape>& lists = {}) {
  proto::NodeProto node;
  node.set_op_type(type);
  for (const std::string& input : inputs) node.add_input(input);
  node.add_output(output);
  for (const auto& [name, values] : lists) {
    proto::AttributeProto& attribute = *node.add_attribute();
    attribute.set_name(name);
    for (const Index value : values) attribute.add_ints(value);
    if (values.size() == 1) attribute.set_i(values[0]);
  }
  return node;
}

inline proto::TensorProto integer_tensor(const std::string& name, const Shape& values) {
  proto::TensorProto tensor;
  tensor.set_name(name);
  tensor.set_data_type(proto::TensorProto::INT64);
  tensor.add_dims(std::ssize(values));
  for (const Index value : values) tensor.add_int64_data(value);
  return tensor;
}

/// An extent of 0 is free.
inline void set_ends(proto::GraphProto& graph, const std::string& input, const Shape& shape,
                     const std::string& output) {
  graph.clear_input();
  graph.clear_output();
  graph.add_output()->set_name(output);
  graph.add_input()->set_name(input);
  auto& type = *graph.mutable_input(0)->mutable_type()->mutable_tensor_type();
  type.set_elem_type(proto::TensorProto::FLOAT);
  for (const Index extent : shape) type.mutable_shape()->add_dim()->set_dim_value(extent);
}

inline OnnxFile read_bytes(const std::string& bytes) {
  const ScratchFolder folder;
  const Location file(folder / "model.onnx");
  file.write_text(bytes);
  return read_onnx(file);
}

inline ModelSpec spec_of(const OnnxFile& file, const Shape& sample_shape) {
  return {{.model = "model.onnx"}, sample_shape, 0, "", file.graph};
}

inline std::vector<float> outputs_of(const OnnxFile& file, Graph graph, const std::vector<float>& inputs,
                                     Mode mode = Mode::inference) {
  const Model model(std::move(graph));
  const OwnWeights weights(model);
  for (const ParameterLayout::Entry& tensor : model.layout().tensors())
    copy_to_device(file.read(tensor.name, {0, tensor.range.count}), weights.flat.subspan(tensor.range));
  const Index rows = std::ssize(inputs) / model.graph().input_size();
  const auto on_device = DeviceBuffer<float>::adopt("inputs", inputs);
  const Batch batch{rows, {on_device}};
  return mode == Mode::training ? SumPass(weights, batch).outputs : inferred(weights, batch);
}

/// A graph that is not fused, as a file of our own.
inline std::string exported(const OnnxFile& file, const Graph& graph) {
  OnnxBuilder onnx;
  const std::string input = OnnxBuilder::free_name(graph, "input");
  const std::string output = onnx.add_graph(graph, input);
  const auto read = [&](const TensorSpec& tensor) {
    return file.read(tensor.name, {0, element_count(tensor.shape)});
  };
  return serialize_onnx({{InputSpec{{input, graph.inputs().front().shape}}},
                         {output, graph.output_shape()},
                         onnx.nodes_for(output),
                         onnx.constants(),
                         {graph.parameters().begin(), graph.parameters().end()},
                         read});
}

}  // namespace codistill::testing
