#pragma once

#include <optional>

#include "codistill/report/safetensors.hpp"

namespace codistill::safetensors {

struct LinearLayer {
  Tensor weight;  ///< [outputs, inputs]
  std::optional<Tensor> bias;
};

/// The file's tensors as layers that each feed the next, in the order of the numbers in their names:
/// "layers.0.weight" as we write it, "0.weight" and "2.weight" of a torch.nn.Sequential, or "net.fc1.weight".
/// Any other tensor is bad input.
std::vector<LinearLayer> linear_layers(const Header& header, const std::string& place);

}  // namespace codistill::safetensors
