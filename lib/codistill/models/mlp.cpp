#include "codistill/models/mlp.hpp"

#include <fmt/ranges.h>

#include "codistill/config/values.hpp"
#include "codistill/core/text.hpp"
#include "codistill/nn/ops.hpp"

namespace codistill {
namespace {

std::string describe_mlp(const ModelSpec& spec) {
  return fmt::format("{}", fmt::join(mlp_widths(spec), "-"));
}

std::map<std::string, std::string> mlp_metadata(const ModelSpec& spec) {
  return {{"widths", format_shape(mlp_widths(spec))}};
}

/// The first exports have no ModelSpec, and another name for this architecture.
bool recognize_mlp(const StoredModel& stored, ModelSpec& spec) {
  if (!stored.metadata.contains("architecture") || stored.metadata.at("architecture") != "perceptron")
    return false;
  const std::vector<LinearLayer> layers = linear_layers(stored.tensors.all(), stored.source);
  spec.input_shape = {layers.front().weight.shape[1]};
  Shape hidden;
  for (const LinearLayer& layer : std::span(layers).subspan(1)) hidden.push_back(layer.weight.shape[1]);
  spec.config["hidden"] = values::widths(hidden).show();
  spec.outputs = layers.back().weight.shape[0];
  read_settings({{"activation", {stored.metadata.at("activation")}}}, options_of(spec), stored.source);
  return true;
}

}  // namespace

Options MlpConfig::options() {
  return {{"hidden", Option::fixed, values::widths(hidden),
           "Widths of the hidden layers, such as 256,128; none gives a linear model"},
          {"activation", Option::fixed, values::choice(activation, {"relu", "gelu", "tanh", "none"}),
           "Activation function of the hidden layers"},
          dropout_option(dropout)};
}

Value mlp(Value x, const ModelSpec& spec) {
  const auto config = config_of<MlpConfig>(spec);
  x = flatten(x);
  int layer = 0;
  for (const Index width : config.hidden) {
    x = linear(fmt::format("layers.{}", layer++), x, width);  // [batch, width]
    x = dropout(activation(x, config.activation), config.dropout);
  }
  return linear(fmt::format("layers.{}", layer), x, spec.outputs);
}

std::vector<std::string> mlp_warnings(const ModelOptions& options) {
  if (const auto config = config_of<MlpConfig>(options); config.hidden.empty() && config.dropout > 0)
    return {"--dropout does nothing without a hidden layer."};
  return {};
}

Shape mlp_widths(const ModelSpec& spec) {
  Shape widths = config_of<MlpConfig>(spec).hidden;
  widths.insert(widths.begin(), element_count(spec.input_shape));
  widths.push_back(spec.outputs);
  return widths;
}

Architecture mlp_architecture() {
  return {.name = "mlp",
          .forward = mlp,
          .describe = describe_mlp,
          .options = bind_config<MlpConfig>,
          .warnings = mlp_warnings,
          .metadata = mlp_metadata,
          .match_tensors = match_mlp_tensors,
          .recognize = recognize_mlp};
}

}  // namespace codistill
