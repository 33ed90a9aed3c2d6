#pragma once

#include "codistill/compute/own_loss_kernels.hpp"
#include "codistill/data/data_spec.hpp"
#include "codistill/nn/network.hpp"

namespace codistill {

/// The graph of --loss FILE.onnx, behind nodes that give it a model's outputs and the labels as PyTorch
/// would. Its output is a sample's loss. Bad input if it does not fit the data.
Graph build_own_loss(const DataSpec& data);

/// Tries that graph on a sample of which every second label does not count.
bool masks_labels(const DataSpec& data);

/// Runs that graph. The outputs are [rows, positions, classes], or have the targets' shape.
class OwnLossNetwork {
 public:
  /// The model must outlive it.
  OwnLossNetwork(const Model& model, float ignored_value, Mode mode, Index max_rows);

  /// The forward and the backward pass. `take` gets the result while it lasts.
  void differentiate(ConstFloats outputs, const Batch& batch,
                     const std::function<void(const SampleLosses&)>& take);
  /// Writes the sum of the samples' losses, and how many samples count.
  void sum(ConstFloats outputs, const Batch& batch, DeviceSpan<double> totals);

 private:
  Batch inputs_for(ConstFloats outputs, const Batch& batch, bool are_weighted) const;

  float ignored_value_;
  Weights no_weights_;
  Network network_;
  DeviceBuffer<float> labels_, weights_, values_;
};

}  // namespace codistill
