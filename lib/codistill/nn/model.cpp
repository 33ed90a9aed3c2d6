#include "codistill/nn/model.hpp"

#include <map>

#include "codistill/compute/metric_kernels.hpp"

namespace codistill {

Model::Model(Graph graph, int team_size, Arithmetic arithmetic, Index bucket_size)
    : graph_(std::move(graph)), arithmetic_(arithmetic), layout_(lay_out(team_size, bucket_size)) {
  std::map<std::string, Range> by_name;
  for (const ParameterLayout::Entry& tensor : layout_.tensors()) by_name[tensor.name] = tensor.range;
  for (const Parameter& parameter : graph_.parameters()) ranges_.push_back(by_name.at(parameter.name));
}

// A layer is the trained parameters that a node is the first to use.
ParameterLayout Model::lay_out(int team_size, Index bucket_size) {
  std::vector<std::vector<TensorSpec>> layers;
  std::vector<TensorSpec> buffers;
  int seen = 0;  // The graph numbers parameters by their first use.
  for (Index node = 0; node < std::ssize(graph_.nodes()); ++node) {
    std::vector<TensorSpec> layer;
    for (const int number : graph_.nodes()[node].parameters) {
      if (number != seen) continue;
      const Parameter& parameter = graph_.parameters()[seen++];
      (parameter.kind == Parameter::buffer ? buffers : layer).push_back(parameter);
    }
    if (layer.empty()) continue;
    layers.push_back(std::move(layer));
    nodes_of_layers_.push_back(node);
  }
  if (layers.empty()) layers.emplace_back();  // Such a model can only be evaluated.
  return {layers, team_size, bucket_size, arithmetic_.reproducible ? kNormChunk : 1, buffers};
}

void Model::initialize(Floats weights, std::uint64_t seed) const {
  for (int i = 0; i < std::ssize(ranges_); ++i)
    graph_.parameters()[i].initialize(weights.subspan(ranges_[i]), seed, i);
}

}  // namespace codistill
