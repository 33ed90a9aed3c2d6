#pragma once

#include "codistill/core/on_device.hpp"
#include "codistill/models/model_spec.hpp"
#include "codistill/nn/network.hpp"

namespace codistill::testing {

/// With a master copy of their own.
struct OwnWeights : Weights {
  explicit OwnWeights(const Model& model)
      : OwnWeights(model, DeviceBuffer<float>("weights", model.layout().size())) {}
  OwnWeights(const Model& model, std::uint64_t seed) : OwnWeights(model) { initialize(seed); }
  OwnWeights(const Model& model, const std::vector<float>& values) : OwnWeights(model, on_device(values)) {
    update_working_copy();
  }

  DeviceBuffer<float> flat;

 private:
  OwnWeights(const Model& model, DeviceBuffer<float> memory)
      : Weights(model, memory), flat(std::move(memory)) {}
};

/// A training pass whose loss is the sum of the outputs.
struct SumPass {
  SumPass(const Weights& weights, const Batch& batch, Index spare_rows = 0) {
    const Model& model = weights.model();
    const DeviceBuffer<float> flat("gradients", model.layout().size());
    const auto sum = [&](Range /*rows*/, Floats chunk) {
      for (const float value : to_host(chunk)) outputs.push_back(value);
      fill(chunk, 1);
    };
    Network(model, Mode::training, batch.rows + spare_rows).train(weights, batch, {1, 2, 3}, sum, {flat});
    gradients = to_host(flat);
  }

  std::vector<float> outputs, gradients;
};

inline std::vector<float> inferred(const Weights& weights, const Batch& batch) {
  const DeviceBuffer<float> outputs("outputs", batch.rows * weights.model().graph().output_size());
  Network(weights.model(), Mode::inference, batch.rows).infer(weights, batch, outputs);
  return to_host(outputs);
}

/// From options as the command line has them.
inline ModelOptions model_with(const std::string& name, const std::map<std::string, std::string>& options) {
  ModelOptions model{name};
  for (const auto& [option, value] : options) model.config[option] = {value};
  return model;
}

}  // namespace codistill::testing
