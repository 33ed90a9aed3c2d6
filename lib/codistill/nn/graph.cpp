#include "codistill/nn/graph.hpp"

#include <algorithm>
#include <cmath>
#include <stdexcept>

#include "codistill/core/error.hpp"
#include "codistill/core/text.hpp"

namespace codistill {

Parameter::Initializer uniform_initializer(double fan_in) {
  return [bound = static_cast<float>(1 / std::sqrt(fan_in))](Floats values, std::uint64_t seed, int stream) {
    fill_uniform(values, bound, seed, stream);
  };
}

Parameter::Initializer normal_initializer(double std_dev) {
  return [std_dev](Floats values, std::uint64_t seed, int stream) {
    fill_normal(values, static_cast<float>(std_dev), seed, stream);
  };
}

Parameter::Initializer constant_initializer(float value) {
  return [value](Floats values, std::uint64_t /*seed*/, int /*stream*/) { fill(values, value); };
}

Parameter constant_parameter(std::vector<float> values) {
  const Shape shape{std::ssize(values)};
  return {{"", shape}, Parameter::constant, {}, std::move(values)};
}

Graph::Graph(Shape input_shape, const std::function<Value(Value)>& forward)
    : input_shape_(std::move(input_shape)) {
  const Value output = forward({this, 0, input_shape_});
  output_shape_ = output.shape;
  const std::vector<int> readers = count_readers();
  const auto is_unread = [&](const Node& node) { return readers[node.output.id] == 0; };
  if (nodes_.empty() || output.id != nodes_.back().output.id || std::ranges::count_if(nodes_, is_unread) > 1)
    throw std::logic_error("a graph needs a node, and each must lead to the output");
}

void Graph::keep_only(const Value& output) {
  std::vector<bool> is_needed(values_);
  is_needed[output.id] = true;
  for (auto node = nodes_.rbegin(); node != nodes_.rend(); ++node) {
    for (const Edge& input : node->inputs)
      is_needed[input.id] = is_needed[input.id] || is_needed[node->output.id];
  }
  std::erase_if(nodes_, [&](const Node& node) { return !is_needed[node.output.id]; });
  // Parameters stay numbered by their first use.
  std::vector<int> renumbered(parameters_.size(), -1);
  std::vector<Parameter> kept;
  for (Node& node : nodes_) {
    for (int& number : node.parameters) {
      if (number < 0) continue;
      if (renumbered[number] < 0) {
        renumbered[number] = static_cast<int>(kept.size());
        kept.push_back(parameters_[number]);
      }
      number = renumbered[number];
    }
  }
  parameters_ = std::move(kept);
}

std::vector<float> Graph::constant(int number) const {
  const Range range = range_of_constant(number);
  return {constants_.begin() + range.first, constants_.begin() + range.end()};
}

Value Graph::add(std::unique_ptr<Operator> op, const std::vector<Value>& inputs, Shape output_shape,
                 const std::vector<Parameter>& parameters) {
  Node node{std::move(op), {}, {values_++, output_shape}, {}};
  for (const Value& input : inputs) node.inputs.push_back({input.id, input.shape});
  for (const Parameter& parameter : parameters) {
    if (parameter.kind == Parameter::constant) {
      node.parameters.push_back(~static_cast<int>(constant_ranges_.size()));
      constant_ranges_.push_back({std::ssize(constants_), std::ssize(parameter.values)});
      constants_.insert(constants_.end(), parameter.values.begin(), parameter.values.end());
      constants_.resize(aligned_size(std::ssize(constants_)));
      continue;
    }
    const auto known = std::ranges::find_if(
        parameters_, [&](const Parameter& other) { return other.name == parameter.name; });
    node.parameters.push_back(static_cast<int>(known - parameters_.begin()));
    if (known == parameters_.end()) {
      count_elements(parameters_.emplace_back(parameter).shape);
    } else if (known->shape != parameter.shape) {
      throw std::logic_error(parameter.name + " is used with two shapes");
    }
  }
  count_elements(output_shape);
  return {this, nodes_.emplace_back(std::move(node)).output.id, std::move(output_shape)};
}

// In floating point, so that an absurd model is refused before any size overflows.
void Graph::count_elements(const Shape& shape) {
  double count = 1;
  for (const Index extent : shape) count *= static_cast<double>(extent);
  elements_ += count;
  if (elements_ < 1e16) return;
  throw bad_input("the model needs more than {} of memory on each rank. Use a smaller one.",
                  format_bytes(elements_ * sizeof(float)));
}

std::vector<int> Graph::count_readers() const {
  std::vector<int> readers(values_);
  for (const Node& node : nodes_) {
    for (const Edge& input : node.inputs) ++readers[input.id];
  }
  return readers;
}

BatchNeeds Graph::batch_needs() const {
  BatchNeeds all;
  for (const Node& node : nodes_) all.add(node.op->batch_needs());
  return all;
}

Index Graph::workspace_size(Index batch, bool is_training) const {
  Index size = 0;
  for (const Node& node : nodes_) size = std::max(size, node.op->workspace_size(batch, is_training));
  return size;
}

void Graph::fuse() {
  const std::vector<int> readers = count_readers();
  std::vector<Node> fused;
  for (Node& node : nodes_) {
    const Edge& input = node.inputs.front();
    Node* before = fused.empty() ? nullptr : &fused.back();
    if (before != nullptr && before->output.id == input.id && readers[input.id] == 1 &&
        before->op->fuse(*node.op)) {
      // A pointwise node may have been given another view of the tensor.
      if (node.op->as_pointwise() == nullptr) before->output.shape = node.output.shape;
      before->output.id = node.output.id;
    } else {
      fused.push_back(std::move(node));
    }
  }
  nodes_ = std::move(fused);
}

}  // namespace codistill
