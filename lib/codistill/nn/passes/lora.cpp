#include "codistill/nn/passes.hpp"

namespace codistill {

std::array<std::string, 2> adapter_names(const std::string& weight) {
  const std::string layer = weight.substr(0, weight.rfind('.'));
  return {layer + ".lora_A.weight", layer + ".lora_B.weight"};
}

void add_adapters(Graph& graph, Index rank, double alpha) {
  std::vector<Parameter>& parameters = graph.parameters();
  for (Parameter& parameter : parameters) parameter.role = Parameter::base;
  for (Graph::Node& node : graph.nodes()) {
    const bool is_head = graph.has_head() && &node == &graph.nodes().back();
    if (is_head || !node.op->add_adapter(rank, static_cast<float>(alpha / static_cast<double>(rank))))
      continue;
    const Index in = node.inputs.front().shape.back(), out = node.output.shape.back();
    const auto [a, b] = adapter_names(parameters[node.parameters.front()].name);
    const auto number = static_cast<int>(parameters.size());
    node.parameters.insert(node.parameters.end(), {number, number + 1});
    parameters.push_back({{a, {rank, in}}, Parameter::trained, uniform_initializer(static_cast<double>(in))});
    parameters.push_back({{b, {out, rank}}, Parameter::trained, constant_initializer(0)});
  }
  graph.renumber_parameters();
}

}  // namespace codistill
