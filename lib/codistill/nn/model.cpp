#include "codistill/nn/model.hpp"

#include <map>
#include <numeric>

namespace codistill {

Model::Model(Graph graph, int team_size, BucketOptions options)
    : graph_(std::move(graph)), layout_(lay_out(team_size, options)) {
  std::map<std::string, Range> by_name;
  for (const ParameterLayout::Entry& entry : layout_.tensors()) by_name[entry.name] = entry.range;
  for (const Parameter& parameter : graph_.parameters()) ranges_.push_back(by_name[parameter.name]);
}

// A layer is the trained parameters that a node is the first to use.
ParameterLayout Model::lay_out(int team_size, BucketOptions options) {
  std::vector<std::vector<TensorSpec>> layers;
  std::vector<TensorSpec> statistics;
  int seen = 0;  // The graph numbers parameters by their first use.
  for (Index node = 0; node < std::ssize(graph_.nodes()); ++node) {
    std::vector<TensorSpec> layer;
    for (const int number : graph_.nodes()[node].parameters) {
      if (number != seen) continue;
      const Parameter& parameter = graph_.parameters()[seen++];
      if (!parameter.is_frozen()) (parameter.is_trained() ? layer : statistics).push_back(parameter);
      // The bfloat16 copy has the same offsets, and must be aligned too.
      if (parameter.dtype == DType::bfloat16) options.alignment = 2 * kAlignedFloats;
    }
    if (layer.empty()) continue;
    layers.push_back(std::move(layer));
    nodes_of_layers_.push_back(node);
  }
  if (layers.empty()) layers.emplace_back();  // Such a model can only be evaluated.
  return {layers, team_size, options, statistics};
}

std::vector<int> Model::stored_order() const {
  std::vector<int> numbers(ranges_.size());
  std::iota(numbers.begin(), numbers.end(), 0);
  std::erase_if(numbers, [&](int number) { return graph_.parameters()[number].role == Parameter::base; });
  std::stable_partition(numbers.begin(), numbers.end(),
                        [&](int number) { return graph_.is_trained(number); });
  return numbers;
}

Index Model::parameter_count() const {
  Index count = layout_.parameter_count();
  for (const Parameter& parameter : graph_.parameters())
    count += parameter.role == Parameter::frozen || parameter.role == Parameter::base
                 ? element_count(parameter.shape)
                 : 0;
  return count;
}

}  // namespace codistill
