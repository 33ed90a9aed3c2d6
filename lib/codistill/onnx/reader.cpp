#include <fmt/ranges.h>

#include <climits>
#include <cstring>

#include "codistill/core/text.hpp"
#include "codistill/onnx/ends.hpp"
#include "codistill/onnx/importer.hpp"
#include "codistill/onnx/node_order.hpp"
#include "codistill/onnx/onnx.hpp"
#include "codistill/onnx/roles.hpp"
#include "codistill/onnx/tensor_bytes.hpp"
#include "codistill/storage/url.hpp"

// From a user's file to OnnxFile.
namespace codistill {
namespace importing {
namespace {

using Nodes = google::protobuf::RepeatedPtrField<proto::NodeProto>;

proto::ModelProto parse_file(const Location& file) {
  const auto status = file.status();
  if (!status) throw bad_input("it does not exist");
  if (const auto path = file.local_path(); status->is_folder || (path && !is_regular_file(*path)))
    throw bad_input("it is not a regular file");
  if (status->bytes > INT_MAX) {
    throw bad_input("it has {}, but an ONNX file holds at most 2 GB. Export it with external_data=True",
                    format_bytes(static_cast<double>(status->bytes)));
  }
  const std::string text = file.read_text();
  proto::ModelProto model;
  if (model.ParseFromString(text) && model.has_graph() && model.opset_import_size() > 0) return model;
  if (text.starts_with("PK\3\4"))
    throw bad_input("it is a zip archive, as torch.save writes them. Write the model with torch.onnx.export");
  if (text.starts_with("version https://git-lfs"))
    throw bad_input("it is only a pointer of Git LFS. Run git lfs pull");
  throw bad_input("it is damaged, cut short, or no ONNX model. Export or copy it again");
}

void require_ends_of_loss(const proto::GraphProto& graph) {
  if (graph.input_size() != 2)
    throw bad_input("it has {}, but a loss takes two: the model's outputs, and the targets",
                    counted(graph.input_size(), "input"));
  if (type_of(graph.input(0).type().tensor_type().elem_type()) != OnnxTensor::real)
    throw bad_input("its first input is integers, but must be the model's outputs. The targets come second");
  if (const auto& type = graph.output(0).type().tensor_type();
      type.has_shape() && type.shape().dim_size() == 0)
    throw bad_input(
        "it gives one number for the batch, but must give one for each sample. Pass reduction=\"none\", and "
        "average over the other axes only");
}

/// Leaves the inputs and the one output. Those of our own exports lie inside the normalisation and the
/// softmax.
void choose_ends(proto::ModelProto& model) {
  proto::GraphProto& graph = *model.mutable_graph();
  std::set<std::string> stored;
  for (const proto::TensorProto& tensor : graph.initializer()) stored.insert(tensor.name());
  auto& inputs = *graph.mutable_input();
  inputs.erase(std::remove_if(inputs.begin(), inputs.end(),
                              [&](const auto& input) { return stored.contains(input.name()); }),
               inputs.end());
  constexpr int kMostInputs = 64;
  if (inputs.empty() || inputs.size() > kMostInputs || graph.output_size() != 1) {
    throw bad_input(
        "it has {} and {}, but must have 1 to {} inputs and one output. Wrap it in a module whose forward "
        "returns one tensor",
        counted(inputs.size(), "input"), counted(graph.output_size(), "output"), kMostInputs);
  }
  std::set<std::string> written;
  for (const proto::NodeProto& node : graph.node()) {
    if (model.producer_name() == "codistill" && node.output_size() == 1) written.insert(node.output(0));
  }
  if (written.contains(kOnnxModelOutput)) graph.mutable_output(0)->set_name(kOnnxModelOutput);
  for (proto::ValueInfoProto& input : inputs) {
    const auto& type = input.type().tensor_type();
    if (type.shape().dim_size() < (inputs.size() > 1 ? 1 : 2))
      throw bad_input("its input {} must have the batch as its first axis{}", excerpt(input.name()),
                      inputs.size() > 1 ? "" : ", and at least one more");
    if (type.elem_type() == proto::TensorProto::DOUBLE)
      throw bad_input("it computes in float64. Export model.float(), with an example of float32");
    type_of(type.elem_type());
    const std::string inner = kOnnxModelInput + (inputs.size() > 1 ? "/" + input.name() : "");
    if (written.contains(inner)) input.set_name(inner);
  }
  for (const proto::ValueInfoProto& info : graph.value_info()) {
    if (info.name() == kOnnxModelInput && inputs[0].name() == kOnnxModelInput &&
        info.type().tensor_type().shape().dim_size() >= 2)
      inputs[0] = info;
  }
}

/// Drops the nodes and initializers that do not lead to the output.
void prune(proto::GraphProto& graph) {
  std::set<std::string> needed{graph.output(0).name()};
  const auto is_needed = [&](const std::string& name) {
    const auto is_it = [&](const proto::ValueInfoProto& input) { return input.name() == name; };
    return !name.empty() && needed.contains(name) && std::ranges::none_of(graph.input(), is_it);
  };
  Nodes kept;
  for (auto node = graph.mutable_node()->rbegin(); node != graph.mutable_node()->rend(); ++node) {
    if (std::none_of(node->output().begin(), node->output().end(), is_needed)) continue;
    needed.insert(node->input().begin(), node->input().end());
    if (node->name().empty()) node->set_name(node->output(0));
    kept.Add()->Swap(&*node);
  }
  std::reverse(kept.pointer_begin(), kept.pointer_end());
  graph.mutable_node()->Swap(&kept);
  auto& tensors = *graph.mutable_initializer();
  tensors.erase(std::remove_if(tensors.begin(), tensors.end(),
                               [&](const auto& tensor) { return !is_needed(tensor.name()); }),
                tensors.end());
}

void require_known_operators(const proto::GraphProto& graph) {
  std::map<std::string, std::vector<std::string>> unknown;
  for (const proto::NodeProto& node : graph.node()) {
    const bool is_standard = node.domain().empty() || node.domain() == "ai.onnx";
    if (is_standard && operator_table().contains(node.op_type())) continue;
    unknown[percent_encoded((is_standard ? "" : node.domain() + ".") + node.op_type()).substr(0, 80)]
        .push_back(excerpt(node.name()));
  }
  if (unknown.empty()) return;
  std::vector<std::string> items;
  items.reserve(unknown.size());
  for (const auto& [type, nodes] : unknown)
    items.push_back(
        fmt::format("{} at {} {}", type, nodes.size() == 1 ? "node" : "nodes", format_list(nodes, 5)));
  throw bad_input("it has operators that codistill lacks: {}. docs/onnx.md lists those that it has",
                  fmt::join(items, "; "));
}

/// The older exporter stores weights of equal values once, and the others as an Identity of it. It stores
/// tied weights under one name. So each of these is a weight of its own.
void separate_equal_weights(proto::GraphProto& graph) {
  std::map<std::string, int> stored;
  for (int i = 0; i < graph.initializer_size(); ++i) stored[graph.initializer(i).name()] = i;
  for (proto::NodeProto& node : *graph.mutable_node()) {
    if (node.op_type() != "Identity" || !node.name().starts_with("Identity_") || node.input_size() != 1 ||
        node.output_size() != 1 || !stored.contains(node.input(0)))
      continue;
    proto::TensorProto& copy = *graph.add_initializer() = graph.initializer(stored.at(node.input(0)));
    copy.set_name(node.output(0));
    node.clear_output();
  }
}

void encode_names(proto::GraphProto& graph) {
  std::map<std::string, std::string> encoded;
  for (proto::TensorProto& tensor : *graph.mutable_initializer()) {
    const std::string name = encoded_name(tensor.name());
    if (!encoded.emplace(tensor.name(), name).second)
      throw bad_input("it has two tensors named {}", excerpt(tensor.name()));
    tensor.set_name(name);
  }
  for (proto::NodeProto& node : *graph.mutable_node()) {
    for (std::string& input : *node.mutable_input())
      input = encoded.contains(input) ? encoded.at(input) : input;
  }
}

/// These come from files that are newer than the library. A recent ONNX may be built on protobuf's lite
/// runtime, which cannot discard them.
template <class Message>
void discard_unknown_fields(Message& message) {
  if constexpr (requires { message.DiscardUnknownFields(); }) message.DiscardUnknownFields();
}

/// Only what decides the arithmetic, so that a model that is exported again gives the same bytes.
proto::ModelProto stripped(const proto::ModelProto& model, const Roles& roles, TensorBytes& bytes) {
  proto::ModelProto result;
  if (model.producer_name() == "pytorch" || model.producer_name() == "codistill")
    result.set_producer_name(model.producer_name());
  for (const auto& opset : model.opset_import()) {
    if (result.opset_import_size() == 0 && (opset.domain().empty() || opset.domain() == "ai.onnx"))
      result.add_opset_import()->set_version(opset.version());
  }
  if (result.opset_import_size() == 0) throw bad_input("it names no opset");
  proto::GraphProto& graph = *result.mutable_graph();
  for (const proto::ValueInfoProto& source : model.graph().input()) {
    proto::ValueInfoProto& input = *graph.add_input();
    input.set_name(source.name());
    *input.mutable_type() = source.type();
    for (auto& axis : *input.mutable_type()->mutable_tensor_type()->mutable_shape()->mutable_dim())
      axis.clear_dim_param();
  }
  graph.add_output()->set_name(model.graph().output(0).name());
  for (const proto::NodeProto& source : model.graph().node()) {
    proto::NodeProto& node = *graph.add_node();
    node.set_op_type(source.op_type());
    node.set_name(source.name());
    *node.mutable_input() = source.input();
    *node.mutable_output() = source.output();
    *node.mutable_attribute() = source.attribute();
    for (proto::AttributeProto& attribute : *node.mutable_attribute()) {
      if (attribute.has_t()) bytes.take_in(*attribute.mutable_t());
    }
  }
  for (const proto::TensorProto& source : model.graph().initializer()) {
    proto::TensorProto& tensor = *graph.add_initializer();
    const std::string& role = roles.by_name.at(source.name());
    if (role == kWeightRole || role == kStatisticRole) {
      if (source.data_type() != proto::TensorProto::FLOAT)
        throw bad_input("the weight {} is not float32. Export model.float()", excerpt(source.name()));
      bytes.read(source, {});
      tensor.set_name(source.name());
      *tensor.mutable_dims() = source.dims();
    } else {
      bytes.take_in(tensor = source);
    }
    tensor.set_doc_string(role);
  }
  discard_unknown_fields(result);
  return result;
}

proto::ModelProto read_nodes(const Location& file, bool is_loss) {
  proto::ModelProto model = parse_file(file);
  proto::GraphProto& graph = *model.mutable_graph();
  put_nodes_in_order(graph);
  choose_ends(model);
  if (is_loss) require_ends_of_loss(graph);
  if (model.producer_name() == "pytorch") separate_equal_weights(graph);
  prune(graph);
  require_known_operators(graph);
  encode_names(graph);
  return model;
}

std::string read_loss(const Location& file) {
  const proto::ModelProto model = read_nodes(file, true);
  Roles roles(model);
  for (auto& [name, role] : roles.by_name) role.clear();
  TensorBytes bytes(file);
  return stripped(model, roles, bytes).SerializeAsString();
}

OnnxFile read_model(const Location& file) {
  const auto model = std::make_shared<proto::ModelProto>(read_nodes(file, false));
  const proto::GraphProto& graph = model->graph();
  const Roles roles(*model);
  const auto bytes = std::make_shared<TensorBytes>(file);
  OnnxFile result{stripped(*model, roles, *bytes).SerializeAsString(),
                  {file.url()},
                  {},
                  roles.warnings,
                  roles.unsure,
                  roles.has_norms_in_evaluation};
  result.scales_bytes =
      graph.input_size() == 1 && scales_bytes(graph, graph.input(0).name(), [&](proto::TensorProto tensor) {
        bytes->take_in(tensor);
        return constant_of(tensor).values();
      });
  for (const auto& entry : model->metadata_props()) result.weights.metadata[entry.key()] = entry.value();
  std::map<std::string, const proto::TensorProto*> weights;
  for (const proto::TensorProto& tensor : graph.initializer()) {
    const std::string& role = roles.by_name.at(tensor.name());
    if (role != kWeightRole && role != kStatisticRole) continue;
    result.weights.tensors.push_back({tensor.name(), shape_of(tensor)});
    weights[tensor.name()] = &tensor;
  }
  result.read = [model, bytes, weights](const std::string& name, Range elements) {
    constexpr Index kSize = sizeof(float);
    const std::string raw = bytes->read(*weights.at(name), {elements.first * kSize, elements.count * kSize});
    std::vector<float> values(elements.count);
    std::memcpy(values.data(), raw.data(), raw.size());
    return values;
  };
  return result;
}

template <class Read>
auto naming_the_file(const Location& file, Read read) {
  try {
    return read(file);
  } catch (const Error& error) {
    if (error.code() != ExitCode::bad_input) throw;
    throw bad_input("{} cannot be used: {}.", file.url(), error.what());
  }
}

}  // namespace
}  // namespace importing

OnnxFile read_onnx(const Location& file) { return importing::naming_the_file(file, importing::read_model); }

std::string read_onnx_loss(const Location& file) {
  return importing::naming_the_file(file, importing::read_loss);
}

}  // namespace codistill
