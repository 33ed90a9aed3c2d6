#include "codistill/onnx/roles.hpp"

#include <google/protobuf/unknown_field_set.h>

#include <cmath>

#include "codistill/core/text.hpp"
#include "codistill/onnx/importer.hpp"
#include "codistill/onnx/onnx.hpp"

namespace codistill::importing {
namespace {

using Names = std::set<std::string>;

constexpr const char* kExportAdvice =
    "call model.train(), and export with torch.onnx.export(model, (x,), \"model.onnx\", optimize=False)";

/// GraphProto got its metadata_props in ONNX 1.16. Older classes keep them as an unknown field.
template <class GraphProto>
std::vector<proto::StringStringEntryProto> metadata_of(const GraphProto& graph) {
  if constexpr (requires { graph.metadata_props(); }) {
    return {graph.metadata_props().begin(), graph.metadata_props().end()};
  } else {
    constexpr int kFieldNumber = 16;
    std::vector<proto::StringStringEntryProto> entries;
    for (int i = 0; i < graph.unknown_fields().field_count(); ++i) {
      const auto& field = graph.unknown_fields().field(i);
      if (field.number() == kFieldNumber &&
          field.type() == google::protobuf::UnknownField::TYPE_LENGTH_DELIMITED)
        entries.emplace_back().ParseFromString(field.length_delimited());
    }
    return entries;
  }
}

/// The module's tensors, from lines such as "b_mean: BUFFER target='mean' persistent=True".
std::map<std::string, std::string> declared_roles(const proto::GraphProto& graph) {
  std::map<std::string, std::string> roles;
  for (const auto& entry : metadata_of(graph)) {
    if (entry.key() != "pkg.torch.export.ExportedProgram.graph_signature") continue;
    for (const std::string& line : split(entry.value(), '\n')) {
      const std::vector<std::string> parts = split(line, '\'');
      if (parts.size() != 3) continue;
      const std::string name = encoded_name(parts[1]);
      if (parts[0].ends_with(" PARAMETER target=")) roles[name] = kWeightRole;
      if (parts[0].ends_with(" CONSTANT_TENSOR target=")) roles[name] = "";
      if (parts[0].ends_with(" BUFFER target=")) roles[name] = parts[2].ends_with("False") ? "" : kBufferRole;
    }
  }
  return roles;
}

/// Exporters give such names to what they have folded.
bool is_generated(const std::string& name) {
  return name.starts_with("onnx::") || name.starts_with("val_") || name.starts_with("%2F") ||
         parse_number<Index>(name);
}

/// Where the nodes use each tensor.
struct Uses {
  explicit Uses(const proto::GraphProto& graph) {
    Names variable;
    for (const proto::ValueInfoProto& input : graph.input()) variable.insert(input.name());
    for (const proto::NodeProto& node : graph.node()) {
      for (int i = 0; i < values_read_by(node); ++i) {
        if (variable.contains(node.input(i))) variable.insert(node.output().begin(), node.output().end());
      }
    }
    for (auto node = graph.node().rbegin(); node != graph.node().rend(); ++node) {
      const std::string& type = node->op_type();
      const bool feeds_setting = std::any_of(
          node->output().begin(), node->output().end(),
          [&](const std::string& name) { return as_setting.contains(name) && !variable.contains(name); });
      for (int i = 0; i < values_read_by(*node); ++i) {
        const std::string& name = node->input(i);
        if (feeds_setting || i >= operator_table().at(type).weight_inputs) as_setting.insert(name);
        if (type == "BatchNormalization" && i > 2) as_statistic.insert(name);
        if (type == "InstanceNormalization") in_instance_norm.insert(name);
        if (type.starts_with("Conv") || type == "Gemm" || type == "MatMul" || type == "PRelu")
          in_layer.insert(name);
      }
    }
  }

  /// Of the others, a node reads only the shape or the type.
  static int values_read_by(const proto::NodeProto& node) {
    if (node.op_type() == "Shape" || node.op_type() == "Size") return 0;
    return node.op_type() == "CastLike" ? std::min(node.input_size(), 1) : node.input_size();
  }

  Names as_setting, as_statistic, in_instance_norm, in_layer;
};

/// A mask of -inf is no weight. Layers' weights are too large to look at twice.
bool has_infinity(const proto::TensorProto& tensor) {
  if (tensor.data_location() == proto::TensorProto::EXTERNAL) return false;
  return std::ranges::any_of(constant_of(tensor).values(), [](double value) { return std::isinf(value); });
}

bool is_named_as_parameter(const std::string& name) {
  return name.ends_with("weight") || name.ends_with("bias");
}

std::string guess_role(const proto::TensorProto& tensor, const Uses& uses, bool is_from_pytorch) {
  const std::string& name = tensor.name();
  const bool has_own_name = is_from_pytorch && !is_generated(name);
  const Index size = element_count(shape_of(tensor));
  const bool is_constant =
      tensor.data_type() != proto::TensorProto::FLOAT || size == 0 || uses.as_setting.contains(name);
  if (!is_constant && uses.in_layer.contains(name)) return kWeightRole;
  if (is_constant || (size < 1 << 24 && !name.ends_with("weight") && has_infinity(tensor)))
    return has_own_name ? kBufferRole : "";
  if (has_own_name) return kWeightRole;
  // A single number is a factor or an epsilon, and a group norm has ones and zeros in an instance norm.
  const bool is_single = size == 1 && (tensor.dims_size() == 0 || is_generated(name));
  return is_single || (is_generated(name) && uses.in_instance_norm.contains(name)) ? "" : kWeightRole;
}

/// tf2onnx leaves out a bias of zeros, stores equal ones once, and folds batch norms. Keras's names show it.
std::optional<std::string> warning_about_keras(const proto::GraphProto& graph,
                                               const std::map<std::string, std::string>& roles) {
  std::map<std::string, int> readers;
  Names shifted;  // The tensors to which something is added.
  for (const proto::NodeProto& node : graph.node()) {
    for (const std::string& input : node.input()) ++readers[input];
    if (node.op_type() == "Add" || node.op_type() == "BatchNormalization")
      shifted.insert(node.input().begin(), node.input().end());
  }
  const auto is_weight = [&](const std::string& name) {
    return roles.contains(name) && roles.at(name) == kWeightRole;
  };
  std::vector<std::string> without_bias, with_others_bias, folded;
  for (const proto::NodeProto& node : graph.node()) {
    const std::string layer = node.name().substr(0, node.name().rfind('/'));
    const bool is_layer = (node.op_type() == "MatMul" || node.op_type() == "Conv") && node.input_size() > 1 &&
                          is_weight(node.input(1));
    const std::string lower = lower_case(node.name());
    if (lower.find("batchnorm") != std::string::npos && (is_layer || node.op_type() == "Mul")) {
      folded.push_back(layer);
    } else if (is_layer && node.input_size() == 2 && !shifted.contains(node.output(0))) {
      without_bias.push_back(layer);
    } else if (lower.ends_with("/biasadd") && node.input_size() > 1) {
      const std::string& bias = node.input(node.input_size() - 1);
      if (is_weight(bias) && readers[bias] > 1 && !decoded_name(bias).starts_with(layer + "/"))
        with_others_bias.push_back(layer);
    }
  }
  std::vector<std::string> losses;
  if (!folded.empty()) losses.push_back("the batch norms " + format_list(folded, 3) + " were folded");
  if (!without_bias.empty())
    losses.push_back("the biases of " + format_list(without_bias, 3) + " were dropped");
  if (!with_others_bias.empty())
    losses.push_back("those of " + format_list(with_others_bias, 3) + " were merged with another layer's");
  if (losses.empty()) return std::nullopt;
  return fmt::format(
      "looks as if {}. It then trains without them, and is another model than yours. tf2onnx drops zero "
      "biases and merges equal ones, so train it for a step in Keras before the export, and turn tf2onnx's "
      "optimizers off.",
      format_list(losses));
}

}  // namespace

Roles::Roles(const proto::ModelProto& model) {
  const proto::GraphProto& graph = model.graph();
  const std::map<std::string, std::string> declared = declared_roles(graph);
  const Uses uses(graph);
  const bool is_from_pytorch = model.producer_name() == "pytorch";
  std::vector<std::string> renamed;
  for (const proto::TensorProto& tensor : graph.initializer()) {
    const std::string& name = tensor.name();
    std::string& role = by_name[name];
    if (uses.as_statistic.contains(name)) {
      role = kStatisticRole;
    } else if (declared.contains(name)) {
      role = declared.at(name);
    } else {
      role = model.producer_name() == "codistill"
                 ? kWeightRole
                 : guess_role(tensor, uses, is_from_pytorch && declared.empty());
      if (role != kWeightRole || !is_from_pytorch) continue;
      if (is_generated(name) || !declared.empty()) {
        renamed.push_back(name);
      } else if (!is_named_as_parameter(name)) {
        unsure.push_back(name);
      }
    }
  }
  const auto is_in_evaluation = [](const proto::NodeProto& node) {
    // The newer exporter writes training_mode=0 in both modes, so only its name for the node tells.
    return node.op_type() == "BatchNormalization" &&
           (node.name().starts_with("node_") ? node.name().find("no_training") != std::string::npos
                                             : node.output_size() == 1 && node.name().starts_with('/'));
  };
  has_norms_in_evaluation = is_from_pytorch && std::ranges::any_of(graph.node(), is_in_evaluation);
  std::vector<std::string> lost;
  bool has_lost_norm = false;
  for (const auto& [name, role] : declared) {
    if (role.empty() || by_name.contains(name) || name.ends_with(".num_batches_tracked")) continue;
    lost.push_back(decoded_name(name));
    has_lost_norm = has_lost_norm || name.ends_with("running_var");
  }
  if (const auto warning =
          model.producer_name() == "tf2onnx" ? warning_about_keras(graph, by_name) : std::nullopt)
    warnings.emplace_back(*warning, Objection::folded_layers);
  const auto is_folded_conv = [](const std::string& name) { return name.starts_with("onnx::Conv"); };
  if (has_lost_norm || std::ranges::any_of(renamed, is_folded_conv)) {
    warnings.emplace_back(
        fmt::format("looks as if its batch norms were folded into other layers. It then trains without them, "
                    "and its weights no longer fit your module. To keep them, {}.",
                    kExportAdvice),
        Objection::folded_layers);
  } else if (!renamed.empty()) {
    warnings.emplace_back(
        fmt::format("has weights that the exporter has folded and renamed ({}), so they no longer fit your "
                    "module. To keep them, {}.",
                    format_list(renamed, 3), kExportAdvice),
        Objection::folded_layers);
  } else if (!lost.empty()) {
    warnings.emplace_back(
        fmt::format("lacks the module's {}. Either the module ties or never uses them, and an export loads "
                    "with strict=False; or the exporter has merged them with other layers, which then train "
                    "as one. To prevent that, {}.",
                    format_list(lost, 3), kExportAdvice));
  }
}

}  // namespace codistill::importing
