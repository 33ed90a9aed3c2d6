#include "codistill/onnx/ends.hpp"

#include <array>
#include <cmath>

#include "codistill/onnx/onnx.hpp"

// What a graph does at its two ends that training would otherwise do again, or would have to guess.
namespace codistill {
namespace importing {
namespace {

bool is_one_of(const proto::NodeProto& node, std::initializer_list<std::string_view> types) {
  return std::ranges::count(types, node.op_type()) > 0;
}

bool only_moves_values(const proto::NodeProto& node) {
  return is_one_of(
      node, {"Cast", "CastLike", "Flatten", "Identity", "Reshape", "Squeeze", "Transpose", "Unsqueeze"});
}

bool is_arithmetic(const proto::NodeProto& node) { return is_one_of(node, {"Add", "Div", "Mul", "Sub"}); }

/// Finds the node that writes each tensor which depends on the input or on a weight.
class Writers {
 public:
  explicit Writers(proto::GraphProto& graph) {
    for (const proto::ValueInfoProto& input : graph.input()) variable_.insert(input.name());
    for (const proto::TensorProto& tensor : graph.initializer()) {
      if (tensor.doc_string() == kWeightRole) variable_.insert(tensor.name());
    }
    for (proto::NodeProto& node : *graph.mutable_node()) {
      if (node.op_type() == "Shape" || variable_inputs(node).empty()) continue;
      for (const std::string& output : node.output()) writers_[*variable_.insert(output).first] = &node;
    }
  }

  /// Null for any other tensor.
  proto::NodeProto* of(const std::string& tensor) const {
    return writers_.contains(tensor) ? writers_.at(tensor) : nullptr;
  }
  proto::NodeProto* of_input(const proto::NodeProto& node, int input, const char* type) const {
    proto::NodeProto* writer = input < node.input_size() ? of(node.input(input)) : nullptr;
    return writer != nullptr && writer->op_type() == type ? writer : nullptr;
  }

  std::vector<std::string> variable_inputs(const proto::NodeProto& node) const {
    std::vector<std::string> inputs;
    std::ranges::copy_if(node.input(), std::back_inserter(inputs),
                         [&](const auto& name) { return variable_.contains(name); });
    return inputs;
  }

  /// If the node ends a softmax or a sigmoid, in any spelling, the tensor that holds the logits.
  std::optional<std::string> logits_of(const proto::NodeProto& node) const {
    if (is_one_of(node, {"Softmax", "Sigmoid"})) return node.input(0);
    if (node.op_type() == "Exp" && of_input(node, 0, "LogSoftmax") != nullptr) return node.input(0);
    const proto::NodeProto *exp = of_input(node, 0, "Exp"), *sum = of_input(node, 1, "ReduceSum");
    const proto::NodeProto* summed = sum != nullptr ? of_input(*sum, 0, "Exp") : nullptr;
    if (node.op_type() != "Div" || exp == nullptr || summed == nullptr || exp->input(0) != summed->input(0))
      return std::nullopt;
    return exp->input(0);
  }

  /// The node that ends the graph's softmax or sigmoid, if only `clips` and changes of shape follow it.
  proto::NodeProto* final_activation(const std::string& output, std::vector<proto::NodeProto*>& clips) const {
    for (proto::NodeProto* node = of(output); node != nullptr; node = of(node->input(0))) {
      if (logits_of(*node)) return node;
      if (node->op_type() == "Clip") clips.push_back(node);
      if (node->op_type() != "Clip" && !only_moves_values(*node)) break;
    }
    return nullptr;
  }

  /// A hard one, or 1 / (1 + exp(-x)).
  bool is_other_sigmoid(const proto::NodeProto& node) const {
    if (!is_one_of(node, {"Div", "Reciprocal"})) return node.op_type() == "HardSigmoid";
    const proto::NodeProto* sum = of_input(node, node.input_size() - 1, "Add");
    return sum != nullptr && variable_inputs(node).size() == 1 &&
           (of_input(*sum, 0, "Exp") != nullptr || of_input(*sum, 1, "Exp") != nullptr);
  }

  /// Whether the tensor is probabilities that were only pooled, resized, cut or scaled since.
  bool holds_probabilities(const std::string& output) const {
    std::set<std::pair<std::string, bool>> seen;
    for (std::vector<std::pair<std::string, bool>> open{{output, false}}; !open.empty();) {
      const auto [tensor, is_scaled] = open.back();
      open.pop_back();
      const proto::NodeProto* node = of(tensor);
      // A scaled sigmoid is a way to bound logits.
      if (node == nullptr || (is_scaled && is_one_of(*node, {"HardSigmoid", "Sigmoid"}))) return false;
      if (logits_of(*node) || is_other_sigmoid(*node) || !seen.emplace(tensor, is_scaled).second) continue;
      if (!only_moves_values(*node) && !is_arithmetic(*node) &&
          !is_one_of(*node, {"AveragePool", "Clip", "Concat", "Dropout", "Gather", "GlobalAveragePool",
                             "GlobalMaxPool", "MaxPool", "Mean", "Pad", "ReduceMax", "ReduceMean",
                             "ReduceSum", "Resize", "Slice", "Sum"}))
        return false;
      for (const std::string& input : variable_inputs(*node))
        open.emplace_back(input, is_scaled || is_arithmetic(*node));
    }
    return true;
  }

 private:
  std::set<std::string> variable_;
  std::map<std::string, proto::NodeProto*> writers_;
};

/// Follows the input through what only moves, averages or scales it. Of a constant, it keeps the largest
/// value.
class InputScaling {
 public:
  InputScaling(const proto::GraphProto& graph, const std::string& input, const ReadValues& read)
      : read_(read), scaled_{{input, {}}} {
    for (const proto::TensorProto& tensor : graph.initializer()) stored_[tensor.name()] = &tensor;
  }

  /// Takes the nodes in order.
  bool ends_for_bytes_at(const proto::NodeProto& node) {
    if (node.op_type() == "Constant" && node.attribute_size() == 1 && node.attribute(0).has_t())
      stored_[node.output(0)] = &node.attribute(0).t();
    if (node.input_size() == 0 || node.output_size() == 0 || node.op_type() == "Shape") return false;
    const std::string &first = node.input(0), &output = node.output(0);
    if (keeps_scale(node) || (node.op_type() == "Sqrt" && !scaled_.contains(first))) {
      for (const std::string& part : node.output()) {
        if (scaled_.contains(first)) scaled_[part] = scaled_.at(first);
      }
      if (is_constant(first)) computed_[output] = &node;
      return false;
    }
    const bool is_binary = is_arithmetic(node) && node.input_size() == 2;
    if (is_binary && is_constant(first) && is_constant(node.input(1))) computed_[output] = &node;
    const auto input =
        std::ranges::find_if(node.input(), [&](const auto& name) { return scaled_.contains(name); });
    if (input == node.input().end()) return false;
    const bool is_first = input == node.input().begin();
    const Affine x = scaled_.at(*input);
    const double c = is_binary ? value_of(node.input(is_first ? 1 : 0)) : NAN;
    if (std::isnan(c) || (node.op_type() == "Div" && !is_first)) return x.is_for_bytes();
    const double sign = node.op_type() == "Sub" && !is_first ? -1 : 1;
    scaled_[output] = node.op_type() == "Mul"   ? Affine{x.scale * c, x.offset * c}
                      : node.op_type() == "Div" ? Affine{x.scale / c, x.offset / c}
                      : node.op_type() == "Add" ? Affine{x.scale, x.offset + c}
                                                : Affine{sign * x.scale, sign * (x.offset - c)};
    return false;
  }

 private:
  struct Affine {
    double scale = 1, offset = 0;

    /// Bytes have means and deviations above 30, and values from 0 to 1 far below.
    bool is_for_bytes() const {
      return scale != 0 && (std::fabs(scale) < 1.0 / 30 || std::fabs(offset / scale) > 30);
    }
  };

  static bool keeps_scale(const proto::NodeProto& node) {
    return only_moves_values(node) ||
           is_one_of(node, {"AveragePool", "Clip", "Concat", "Dropout", "Expand", "Gather", "MaxPool", "Pad",
                            "ReduceMean", "Resize", "Slice", "Split", "Tile"});
  }

  bool is_constant(const std::string& name) const {
    return stored_.contains(name) || computed_.contains(name);
  }

  /// NaN for anything but a small constant that takes few steps to compute.
  double value_of(const std::string& name, int depth = 0) {
    if (values_.contains(name)) return values_.at(name);
    if (stored_.contains(name)) {
      const Index count = element_count(shape_of(*stored_.at(name)));
      if (count == 0 || count > 1 << 20) return NAN;
      return values_[name] = std::ranges::max(read_(*stored_.at(name)), {},
                                              [](double value) { return std::fabs(value); });
    }
    if (!computed_.contains(name) || depth > 32) return NAN;
    const proto::NodeProto& node = *computed_.at(name);
    const double a = value_of(node.input(0), depth + 1);
    if (!is_arithmetic(node)) return values_[name] = node.op_type() == "Sqrt" ? std::sqrt(a) : a;
    const double b = value_of(node.input(1), depth + 1);
    const std::string& type = node.op_type();
    return values_[name] = type == "Mul" ? a * b : type == "Div" ? a / b : type == "Add" ? a + b : a - b;
  }

  const ReadValues& read_;
  std::map<std::string, Affine> scaled_;
  std::map<std::string, const proto::TensorProto*> stored_;
  std::map<std::string, const proto::NodeProto*> computed_;
  std::map<std::string, double> values_;
};

void make_identity(proto::NodeProto& node, const std::string& input) {
  node.set_op_type("Identity");
  node.clear_attribute();
  node.clear_input();
  node.add_input(input);
}

}  // namespace

bool scales_bytes(const proto::GraphProto& graph, const std::string& input, const ReadValues& read) {
  InputScaling scaling(graph, input, read);
  return std::ranges::any_of(graph.node(), [&](const auto& node) { return scaling.ends_for_bytes_at(node); });
}

}  // namespace importing

std::string giving_logits(const std::string& graph, const std::string& name) {
  using namespace importing;
  proto::ModelProto model = parse_graph(graph);
  const Writers writers(*model.mutable_graph());
  const std::string& output = model.graph().output(0).name();
  std::vector<proto::NodeProto*> clips;  // They keep probabilities away from 0 and 1.
  if (proto::NodeProto* node = writers.final_activation(output, clips)) {
    make_identity(*node, writers.logits_of(*node).value());
    for (proto::NodeProto* clip : clips) make_identity(*clip, std::string(clip->input(0)));
    return model.SerializeAsString();
  }
  if (!writers.holds_probabilities(output)) return graph;
  throw bad_input(
      "{} gives probabilities, from a softmax or a sigmoid before its {}, but a classification needs logits. "
      "Export it without that, or pass --task regress to take its outputs as they are.",
      name, describe(*writers.of(output)));
}

std::string final_activation_of_onnx(const std::string& graph) {
  using namespace importing;
  proto::ModelProto model = parse_graph(graph);
  std::vector<proto::NodeProto*> clips;
  const proto::NodeProto* node =
      Writers(*model.mutable_graph()).final_activation(model.graph().output(0).name(), clips);
  return node == nullptr ? "" : node->op_type() == "Sigmoid" ? "sigmoid" : "softmax";
}

ClassAxis class_axis_of_onnx(const std::string& graph, Index rank) {
  using namespace importing;
  proto::ModelProto model = parse_graph(graph);
  const Writers writers(*model.mutable_graph());
  std::array<Index, 2> ends{1, rank};  // Where a sample's first and last axis lie in the tensor at hand.
  for (const proto::NodeProto* node = writers.of(model.graph().output(0).name()); node != nullptr;) {
    if (is_one_of(*node, {"Conv", "ConvTranspose", "Gather", "MatMul"})) {
      const Index features = node->op_type().starts_with("Conv") ? 1 : rank;
      return ends[0] == features ? ClassAxis::first : ends[1] == features ? ClassAxis::last : ClassAxis::none;
    }
    if (is_one_of(*node, {"Einsum", "Flatten", "Gemm", "Reshape", "Squeeze", "Unsqueeze"})) break;
    if (node->op_type() == "Transpose") {
      if (node->attribute_size() != 1 || node->attribute(0).ints_size() != rank + 1) break;
      for (Index& axis : ends)
        axis = node->attribute(0).ints(static_cast<int>(std::clamp<Index>(axis, 0, rank)));
    }
    // A weight has no writer, so of a sum with a bias this follows the product.
    const auto input =
        std::ranges::find_if(node->input(), [&](const auto& name) { return writers.of(name) != nullptr; });
    node = input != node->input().end() ? writers.of(*input) : nullptr;
  }
  return ClassAxis::none;
}

}  // namespace codistill
