#include "codistill/nn/onnx_builder.hpp"

#include <cmath>
#include <utility>

#include <set>

#include "codistill/core/error.hpp"

namespace codistill {
namespace {

Shape rotated_axes(Index rank, Index first) {
  Shape order(rank);
  for (Index axis = 0; axis < rank; ++axis) order[axis] = (axis + first) % rank;
  return order;
}

/// Without the batch axis, which stays first.
Shape order_of(const OnnxBuilder::Node& transpose) {
  Shape order = std::get<Shape>(transpose.attributes.at("perm"));
  order.erase(order.begin());
  for (Index& axis : order) --axis;
  return order;
}

}  // namespace

std::string Operator::to_onnx(OnnxBuilder& /*onnx*/) const {
  throw bad_input("an operator of this model has no form in ONNX. Export it as safetensors.");
}

OnnxBuilder::Name OnnxBuilder::add_graph(const Graph& graph, const Name& input) {
  graph_ = &graph;
  values_[0] = {input, graph.inputs().front().shape};
  for (const Graph::Node& node : graph.nodes()) {
    node_ = &node;
    values_[node.output.id] = {node.op->to_onnx(*this), node.output.shape};
  }
  return reshape(values_.at(node_->output.id).first, node_->output.shape, graph.output_shape());
}

OnnxBuilder::Name OnnxBuilder::free_name(const Graph& graph, Name name) {
  while (std::ranges::count(graph.parameters(), name, &Parameter::name) > 0) name += '_';
  return name;
}

std::vector<OnnxBuilder::Node> OnnxBuilder::nodes_for(const Name& output) const {
  std::set<Name> needed{output};
  std::vector<Node> kept;
  for (auto node = nodes_.rbegin(); node != nodes_.rend(); ++node) {
    if (!needed.contains(node->output)) continue;
    needed.insert(node->inputs.begin(), node->inputs.end());
    kept.push_back(*node);
  }
  return {kept.rbegin(), kept.rend()};
}

OnnxBuilder::Name OnnxBuilder::input(int number) {
  const auto& [name, shape] = values_.at(node_->inputs[number].id);
  return reshape(name, shape, input_shape(number));
}

OnnxBuilder::Name OnnxBuilder::parameter(int number, const Shape& shape) {
  const int id = node_->parameters[number];
  if (id < 0) return floats(graph_->constant(id), shape);
  const Parameter& own = graph_->parameters()[id];
  return own.shape == shape ? own.name : add("Reshape", {own.name, integers(shape)});
}

OnnxBuilder::Name OnnxBuilder::new_name(const std::string& stem) {
  return fmt::format("/{}_{}", stem, nodes_.size() + constants_.size());
}

OnnxBuilder::Name OnnxBuilder::add(const std::string& type, const std::vector<Name>& inputs,
                                   const Attributes& attributes) {
  Name output = new_name(type);
  writers_[output] = nodes_.size();
  nodes_.push_back({type, inputs, attributes, output});
  return output;
}

OnnxBuilder::Name OnnxBuilder::rename(const Name& x, const Name& name) {
  nodes_.push_back({"Identity", {x}, {}, name});
  return name;
}

const OnnxBuilder::Node* OnnxBuilder::transpose_behind(const Name& x) const {
  const auto writer = writers_.find(x);
  return writer != writers_.end() && nodes_[writer->second].type == "Transpose" ? &nodes_[writer->second]
                                                                                : nullptr;
}

OnnxBuilder::Name OnnxBuilder::elementwise(const std::string& type, const std::vector<Name>& inputs,
                                           const Attributes& attributes) {
  Shape order;
  std::vector<Name> sources;
  for (const Name& input : inputs) {
    const Node* transpose = transpose_behind(input);
    const bool is_scalar = constants_.contains(input) && constants_.at(input).shape.empty();
    if (!is_scalar && (transpose == nullptr || (!order.empty() && order != order_of(*transpose))))
      return add(type, inputs, attributes);
    if (!is_scalar) order = order_of(*transpose);
    sources.push_back(is_scalar ? input : transpose->inputs[0]);
  }
  return permute(add(type, sources, attributes), order);
}

OnnxBuilder::Name OnnxBuilder::integers(const Shape& values) {
  return constants_.emplace(new_name("Constant"), Constant{{std::ssize(values)}, values}).first->first;
}

OnnxBuilder::Name OnnxBuilder::floats(std::vector<float> values, const Shape& shape) {
  return constants_.emplace(new_name("Constant"), Constant{shape, std::move(values)}).first->first;
}

OnnxBuilder::Name OnnxBuilder::reshape(const Name& x, const Shape& from, const Shape& to) {
  if (from == to) return x;
  Shape with_batch = to;
  with_batch.insert(with_batch.begin(), -1);
  return add("Reshape", {x, integers(with_batch)});
}

OnnxBuilder::Name OnnxBuilder::permute(const Name& x, const Shape& order) {
  const Node* earlier = transpose_behind(x);
  Shape perm{0};
  for (const Index axis : order) perm.push_back(1 + (earlier != nullptr ? order_of(*earlier)[axis] : axis));
  Name source = earlier != nullptr ? earlier->inputs[0] : x;
  return std::ranges::is_sorted(perm) ? source : add("Transpose", {source}, {{"perm", perm}});
}

OnnxBuilder::Name OnnxBuilder::channels_first(const Name& x, Index rank) {
  return permute(x, rotated_axes(rank, rank - 1));
}

OnnxBuilder::Name OnnxBuilder::channels_last(const Name& x, Index rank) {
  return permute(x, rotated_axes(rank, 1));
}

std::vector<WindowAxis> OnnxBuilder::axes_of(const Window& window) const {
  std::vector<WindowAxis> axes{window.depth, window.height, window.width};
  const auto is_idle = [](const WindowAxis& axis) {
    return axis.input == 1 && axis.kernel == 1 && axis.output == 1;
  };
  while (axes.size() > 1 && axes.size() >= input_shape().size() && is_idle(axes.front()))
    axes.erase(axes.begin());
  return axes;
}

OnnxBuilder::Name OnnxBuilder::sliding(const std::string& type, const Window& window, Index channels,
                                       std::vector<Name> parameters, Attributes attributes,
                                       bool is_transposed) {
  Shape inputs, outputs, kernel, strides, dilations, pads, end_pads, unreached;
  for (const WindowAxis& axis : axes_of(window)) {
    const Index beyond =
        (axis.output - 1) * axis.stride + axis.dilation * (axis.kernel - 1) + 1 - axis.padding - axis.input;
    (is_transposed ? outputs : inputs).push_back(axis.input);
    (is_transposed ? inputs : outputs).push_back(axis.output);
    kernel.push_back(axis.kernel);
    strides.push_back(axis.stride);
    dilations.push_back(axis.dilation);
    pads.push_back(axis.padding);
    const bool is_symmetric = beyond <= axis.padding && axis.padding - beyond < axis.stride;
    end_pads.push_back(is_symmetric ? axis.padding : std::max<Index>(beyond, 0));
    unreached.push_back(end_pads.back() - beyond);
  }
  const auto reaches_kernel = [&](const Shape& amounts) {
    return !std::ranges::equal(amounts, kernel, std::less());
  };
  // ONNX Runtime refuses a pooling whose pads reach its kernel's size, as those of a dilated one may.
  Shape outer_pads;
  if (type == "MaxPool" && (reaches_kernel(pads) || reaches_kernel(end_pads))) {
    for (Shape* amounts : {&pads, &end_pads}) {
      outer_pads.insert(outer_pads.end(), 2, 0);
      for (Index& amount : *amounts) outer_pads.push_back(std::exchange(amount, 0));
    }
  }
  pads.insert(pads.end(), end_pads.begin(), end_pads.end());
  attributes.insert({{"kernel_shape", kernel}, {"strides", strides}, {"pads", pads}});
  if (std::ranges::max(dilations) > 1) attributes["dilations"] = dilations;
  if (is_transposed) attributes["output_padding"] = unreached;
  inputs.push_back(input_shape().back());
  outputs.push_back(channels);
  const Index rank = std::ssize(inputs);
  const Name x = channels_first(reshape(input(), input_shape(), inputs), rank);
  parameters.insert(parameters.begin(),
                    outer_pads.empty() ? x : add("Pad", {x, integers(outer_pads), scalar(-INFINITY)}));
  return reshape(channels_last(add(type, parameters, attributes), rank), outputs, output_shape());
}

}  // namespace codistill
