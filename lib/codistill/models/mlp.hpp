#pragma once

#include <optional>

#include "codistill/models/architecture.hpp"
#include "codistill/models/config.hpp"

namespace codistill {

struct MlpConfig {
  Shape hidden{256};
  Activation activation = Activation::relu;
  double dropout = 0;

  Options options();
};

/// The multilayer perceptron: linear layers, with an activation and dropout after each but the last.
Architecture mlp_architecture();

/// Also the head of other architectures.
Value mlp(Value x, const ModelSpec& spec);
std::vector<std::string> mlp_warnings(const ModelOptions& options);

/// Inputs, hidden layers, outputs.
Shape mlp_widths(const ModelSpec& spec);

struct LinearLayer {
  TensorSpec weight;  ///< [outputs, inputs]
  std::optional<TensorSpec> bias;
};

/// A file's tensors as layers that each feed the next, in the order of the numbers in their names: "0.weight"
/// and "2.weight" of a torch.nn.Sequential, or "net.fc1.weight". Any other tensor is bad input.
std::vector<LinearLayer> linear_layers(const std::vector<TensorSpec>& stored, const std::string& source);

TensorNames match_mlp_tensors(const std::vector<TensorSpec>& stored, const ModelSpec& spec,
                              const std::string& source);

}  // namespace codistill
