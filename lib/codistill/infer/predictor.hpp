#pragma once

#include "codistill/nn/network.hpp"
#include "codistill/tasks/own_loss.hpp"
#include "codistill/tasks/task.hpp"

namespace codistill {

/// The batch size of evaluation and prediction: 512, or less where that would take much memory. It depends on
/// the models alone, so that results do not depend on which ranks compute them.
Index inference_batch_size(std::span<const Model> models);

/// Computes the predictions of one or several models, and of their ensemble. Evaluation during training,
/// `eval` and `predict` all use it. Each result is [batch, prediction_size], or [tokens] of documents, and
/// valid until the next of its kind.
class Predictor {
 public:
  Predictor(const Task& task, std::span<const Model> models);

  Index batch_size() const { return batch_size_; }

  /// Unless `loss` is empty, it gets the sum of the losses, and what their mean is over.
  Floats predict(int model, const Weights& weights, const Batch& batch, Doubles loss = {});
  /// [models, batch, prediction_size]: where predict() has written, and where other ranks' results may be
  /// put.
  Floats of_all_models(const Batch& batch) const { return members_.first(models_ * size_for(batch)); }
  /// The mean of those, if there are several.
  Floats ensemble(const Batch& batch, Doubles loss = {});

 private:
  Index size_for(const Batch& batch) const {
    return batch.documents.are_packed() ? batch.documents.tokens : batch.rows * task_.prediction_size();
  }

  const Task& task_;
  const Graph& graph_;  ///< Of the first model. All have outputs of one shape.
  int models_;
  Index batch_size_;
  std::vector<Network> networks_;
  std::unique_ptr<OwnLossNetwork> own_loss_;
  DeviceBuffer<float> outputs_;  ///< A chunk of one model, where they are more than its predictions.
  DeviceBuffer<float> members_, mean_, scratch_;
};

}  // namespace codistill
