#include "codistill/nn/graph.hpp"

#include <algorithm>
#include <stdexcept>

#include "codistill/core/error.hpp"
#include "codistill/core/text.hpp"

namespace codistill {

Graph::Graph(std::vector<InputSpec> inputs, const std::function<Value(const std::vector<Value>&)>& forward)
    : inputs_(std::move(inputs)) {
  std::vector<Value> values;
  for (const InputSpec& input : inputs_) {
    values.push_back({this, value_count(), input.shape});
    dtypes_.push_back(input.dtype);
  }
  const Value output = forward(values);
  output_shape_ = output.shape;
  const std::vector<int> readers = count_readers();
  const auto is_unread = [&](const Node& node) { return readers[node.output.id] == 0; };
  if (nodes_.empty() || output.id != nodes_.back().output.id || std::ranges::count_if(nodes_, is_unread) > 1)
    throw std::logic_error("a graph needs a node, and each must lead to the output");
}

Graph::Graph(Shape input_shape, const std::function<Value(Value)>& forward)
    : Graph(std::vector{InputSpec{{"input", std::move(input_shape)}}},
            [&](const std::vector<Value>& inputs) { return forward(inputs.front()); }) {}

void Graph::keep_only(const Value& output) {
  std::vector<bool> is_needed(value_count());
  is_needed[output.id] = true;
  for (auto node = nodes_.rbegin(); node != nodes_.rend(); ++node) {
    for (const Edge& input : node->inputs)
      is_needed[input.id] = is_needed[input.id] || is_needed[node->output.id];
  }
  std::erase_if(nodes_, [&](const Node& node) { return !is_needed[node.output.id]; });

  renumber_parameters();
}

void Graph::renumber_parameters() {
  std::vector<Parameter> kept;
  numbers_.clear();
  for (Node& node : nodes_) {
    for (int& number : node.parameters) {
      if (number < 0) continue;
      const auto [entry, is_new] = numbers_.emplace(parameters_[number].name, static_cast<int>(kept.size()));
      if (is_new) kept.push_back(parameters_[number]);
      number = entry->second;
    }
  }
  parameters_ = std::move(kept);
}

std::vector<float> Graph::constant(int number) const {
  const Range range = range_of_constant(number);
  return {constants_.begin() + range.first, constants_.begin() + range.end()};
}

Value Graph::add(std::unique_ptr<Operator> op, const std::vector<Value>& inputs, Shape output_shape,
                 const std::vector<Parameter>& parameters, DType output_dtype) {
  Node node{.op = std::move(op), .output = {value_count(), output_shape}, .block = block_};
  dtypes_.push_back(output_dtype);
  for (const Value& input : inputs) node.inputs.push_back({input.id, input.shape});
  for (const Parameter& parameter : parameters) {
    if (parameter.role == Parameter::constant) {
      node.parameters.push_back(~static_cast<int>(constant_ranges_.size()));
      constant_ranges_.push_back({std::ssize(constants_), std::ssize(parameter.values)});
      constants_.insert(constants_.end(), parameter.values.begin(), parameter.values.end());
      constants_.resize(aligned_size(std::ssize(constants_)));
      continue;
    }
    const auto [entry, is_new] = numbers_.emplace(parameter.name, static_cast<int>(parameters_.size()));
    node.parameters.push_back(entry->second);
    if (is_new) count_elements(parameters_.emplace_back(parameter).shape);
    Parameter& known = parameters_[entry->second];
    if (known.shape != parameter.shape) throw std::logic_error(parameter.name + " is used with two shapes");
    known.is_variance = known.is_variance || parameter.is_variance;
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
  std::vector<int> readers(value_count());
  for (const Node& node : nodes_) {
    for (const Edge& input : node.inputs) ++readers[input.id];
  }
  return readers;
}

std::vector<std::string> Graph::last_layer() const {
  std::vector<std::string> names;
  for (auto node = nodes_.rbegin(); names.empty() && node != nodes_.rend(); ++node) {
    for (const int number : node->parameters) {
      if (number >= 0) names.push_back(parameters_[number].name);
    }
  }
  return names;
}

BatchNeeds Graph::batch_needs() const {
  BatchNeeds all;
  for (const Node& node : nodes_) all.add(node.op->batch_needs());
  return all;
}

Index Graph::cache_size() const {
  Index size = 0;
  for (const Node& node : nodes_) size += node.op->cache_size();
  return size;
}

Index Graph::input_size() const {
  Index size = 0;
  for (const InputSpec& input : inputs_) size += element_count(input.shape);
  return size;
}

// Each chunk reads the head's weight twice and adds to its gradient, so it needs enough rows to repay that.
// Teachers and peers must cut the same chunks, so of a model only its output's width may count.
Index Graph::head_rows(Index width) {
  constexpr Index kLeastRows = 256, kValues = 1 << 22;
  return std::max(kLeastRows, kValues / width) * (detail::device_is_host() ? 1 : 4);
}

Index Graph::chunk_rows(Index batch) const {
  return has_head_ ? std::min(head_rows(output_width()), output_rows(batch)) : output_rows(batch);
}

}  // namespace codistill
