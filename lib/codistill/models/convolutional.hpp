#pragma once

#include "codistill/models/architecture.hpp"
#include "codistill/nn/ops.hpp"

namespace codistill {

/// Blocks of a convolution, a norm, an activation and max pooling, and then an MLP.
Architecture cnn_architecture();

/// torchvision's.
Architecture resnet18_architecture();
Architecture resnet50_architecture();

/// A model's input as convolutions take it, whatever the data's layout: [*spatial, channels].
inline Value spatial_input(const Value& x, const SampleLayout& layout) {
  if (layout.has_channels_first()) return to_channels_last(x);
  Shape shape = layout.spatial_shape();
  shape.push_back(layout.channels());
  return reshape(x, shape);
}

/// Architecture::read_hub_config and name_of_hub_tensor of both ResNets.
Settings read_resnet_config(const std::string& json, const std::string& source);
std::string name_of_resnet_tensor(const std::string& stored);

}  // namespace codistill
