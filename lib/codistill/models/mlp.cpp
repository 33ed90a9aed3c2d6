#include "codistill/models/mlp.hpp"

#include <fmt/ranges.h>

#include "codistill/core/text.hpp"
#include "codistill/nn/ops.hpp"

namespace codistill {
namespace {

std::string describe_mlp(const ModelSpec& spec) {
  return fmt::format("{}", fmt::join(mlp_widths(spec), "-"));
}

/// Released exports call this architecture "perceptron".
std::map<std::string, std::string> mlp_metadata(const ModelSpec& spec) {
  return {{"architecture", "perceptron"}, {"widths", format_shape(mlp_widths(spec))}};
}

/// The first exports have no ModelSpec.
bool recognize_mlp(const StoredModel& stored, ModelSpec& spec) {
  if (!stored.metadata.contains("architecture") || stored.metadata.at("architecture") != "perceptron")
    return false;
  const std::vector<LinearLayer> layers = linear_layers(stored.tensors, stored.source);
  spec.input_shape = {layers.front().weight.shape[1]};
  spec.hidden.clear();
  for (const LinearLayer& layer : std::span(layers).subspan(1)) spec.hidden.push_back(layer.weight.shape[1]);
  spec.outputs = layers.back().weight.shape[0];
  read_settings({{"activation", {stored.metadata.at("activation")}}}, options_of(spec), stored.source);
  return true;
}

}  // namespace

Value mlp(Value x, const ModelSpec& spec) {
  x = flatten(x);
  int layer = 0;
  for (const Index width : spec.hidden) {
    x = linear(fmt::format("layers.{}", layer++), x, width);  // [batch, width]
    x = dropout(activation(x, spec.activation), spec.dropout);
  }
  return linear(fmt::format("layers.{}", layer), x, spec.outputs);
}

std::vector<std::string> mlp_warnings(const ModelOptions& options) {
  if (options.hidden.empty() && options.dropout > 0)
    return {"--dropout does nothing without a hidden layer."};
  return {};
}

Shape mlp_widths(const ModelSpec& spec) {
  Shape widths = spec.hidden;
  widths.insert(widths.begin(), element_count(spec.input_shape));
  widths.push_back(spec.outputs);
  return widths;
}

Architecture mlp_architecture() {
  return {.name = "mlp",
          .forward = mlp,
          .describe = describe_mlp,
          .options = {"hidden", "activation", "dropout"},
          .has_flat_targets = true,
          .warnings = mlp_warnings,
          .metadata = mlp_metadata,
          .match_tensors = match_mlp_tensors,
          .recognize = recognize_mlp};
}

}  // namespace codistill
