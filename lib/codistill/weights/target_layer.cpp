#include "codistill/weights/target_layer.hpp"

namespace codistill {
namespace {

/// change(value, scale, offset) for each value of LAYER.weight, [outputs, inputs], and LAYER.bias. A weight
/// has no offset.
template <class Change>
StoredWeights with_changed_layer(const std::string& layer, const TargetScaling& scaling,
                                 StoredWeights weights, Change change) {
  const Shape shape = weights.shape_of(layer + ".weight");
  weights.read = [=, read = weights.read](const std::string& name, Range elements) {
    std::vector<float> values = read(name, elements);
    const bool is_bias = name == layer + ".bias";
    for (Index i = 0; i < elements.count && (is_bias || name == layer + ".weight"); ++i) {
      const Index output = (elements.first + i) / (is_bias ? 1 : shape.back());
      values[i] =
          static_cast<float>(change(values[i], scaling.scale(output), is_bias ? scaling.offset(output) : 0));
    }
    return values;
  };
  return weights;
}

}  // namespace

std::string target_layer_of(const ModelSpec& spec, const Graph& graph) {
  const std::string& bias = graph.parameters().back().name;
  return !architecture_of(spec).is_imported && bias.ends_with(".bias") ? bias.substr(0, bias.rfind('.')) : "";
}

StoredWeights with_scaling_in(const std::string& layer, const TargetScaling& scaling, StoredWeights weights) {
  return with_changed_layer(layer, scaling, std::move(weights),
                            [](double value, double scale, double offset) { return value * scale + offset; });
}

StoredWeights without_target_scaling(StoredWeights weights) {
  const auto found = weights.metadata.find(kTargetLayer);
  if (found == weights.metadata.end()) return weights;
  const std::string layer = found->second;
  const auto tensor = std::ranges::find(weights.tensors, layer + ".weight", &TensorSpec::name);
  if (tensor == weights.tensors.end() || tensor->shape.size() != 2)
    throw bad_input("{} lacks its {}. Export it again.", weights.source, kTargetLayer);
  const TargetScaling scaling =
      DataSpec::from_attributes({weights.metadata.begin(), weights.metadata.end()}).targets;
  return with_changed_layer(
      layer, scaling, std::move(weights),
      [](double value, double scale, double offset) { return (value - offset) / scale; });
}

}  // namespace codistill
