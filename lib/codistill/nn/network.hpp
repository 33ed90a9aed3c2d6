#pragma once

#include "codistill/compute/batch.hpp"
#include "codistill/nn/memory_plan.hpp"
#include "codistill/nn/model.hpp"

namespace codistill {

/// Runs a model's graph on batches of up to `max_batch` samples. There is no tape: the backward pass is the
/// nodes in reverse. The caller owns the weights, the inputs and the outputs, and the network all in between.
class Network {
 public:
  /// In training, operators that take statistics over the batch add them up with `sum_over_team`.
  Network(const Model& model, Mode mode, Index max_batch, SumOverTeam sum_over_team = {});

  /// For inference, one network for each model. They share one arena, so they must run one after another.
  static std::vector<Network> sharing_memory(std::span<const Model> models, Index max_batch);

  /// The floats that such an arena has for each sample.
  static Index shared_arena_size(std::span<const Model> models);
  /// All the device memory that networks of these models take together.
  static double bytes(std::span<const Model> models, Mode mode, Index max_batch);

  /// Writes outputs [batch, output_size]. In training it applies dropout, and updates the model's buffers.
  void forward(Floats weights, const Batch& batch, Floats outputs, DropoutKey key = {});

  /// Follows forward() on the same batch, and may overwrite `grad_output`. It writes, or with `accumulate`
  /// adds to, `gradients`, and passes each bucket to `on_complete` as soon as its gradients are final.
  void backward(Floats weights, const Batch& batch, Floats grad_output, Floats gradients, bool accumulate,
                const std::function<void(const ParameterLayout::Bucket&)>& on_complete = {});

 private:
  Network(const Model& model, Mode mode, DeviceBuffer<float> arena, DeviceBuffer<float> workspace);

  void prepare_call(Index node, Floats weights, const Batch& batch, Floats outputs);
  Floats in_arena(Index offset, Index sample_size, const Batch& batch) const;

  const Model& model_;
  MemoryPlan plan_;
  DeviceBuffer<float> arena_, workspace_, constants_;
  // These are members so that a step allocates nothing.
  OperatorCall call_;
  Gradients gradients_;
  std::vector<bool> value_has_gradient_, parameter_has_gradient_;
};

}  // namespace codistill
