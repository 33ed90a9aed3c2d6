#include "codistill/infer/predictor.hpp"

#include <bit>

namespace codistill {

Index inference_batch_size(std::span<const Model> models) {
  constexpr Index kBudget = 1 << 23;  // Floats. It allows for the outputs of an ensemble of two.
  const Graph& graph = models.front().graph();
  const Index per_sample = graph.input_size() + Network::shared_bytes(models) / Index{sizeof(float)} +
                           4 * (graph.has_head() ? graph.output_rows(1) : graph.output_size());
  return static_cast<Index>(std::bit_floor<std::uint64_t>(std::clamp<Index>(kBudget / per_sample, 1, 512)));
}

Predictor::Predictor(const Task& task, std::span<const Model> models)
    : task_(task),
      graph_(models.front().graph()),
      models_(static_cast<int>(models.size())),
      batch_size_(inference_batch_size(models)),
      networks_(Network::sharing_memory(
          models, {batch_size_, task.data.tokens.document_length > 0 ? batch_size_ : 0})),
      own_loss_(task.make_own_loss(false, batch_size_)),
      outputs_("outputs to evaluate",
               graph_.output_size() == task.prediction_size() ? 0 : graph_.chunk_size(batch_size_)),
      members_("predictions", models_ * batch_size_ * task.prediction_size()),
      mean_("the ensemble's predictions", models_ > 1 ? batch_size_ * task.prediction_size() : 0),
      scratch_("the ensemble's scratch", mean_.size()) {}

Floats Predictor::predict(int model, const Weights& weights, const Batch& batch, Doubles loss) {
  const Index size = size_for(batch);
  const Floats predictions = members_.subspan({model * size, size});
  Network& network = networks_[model];
  if (outputs_.empty()) {
    network.infer(weights, batch, predictions);
    if (own_loss_ && !loss.empty()) own_loss_->sum(predictions, batch, loss);
    task_.to_predictions(predictions, batch.classes, predictions);
  } else {
    // Each row of the outputs gives one prediction.
    network.start(weights, batch);
    for (const Range rows : Range{0, size}.blocks(graph_.chunk_rows(batch.rows))) {
      network.write_outputs(rows, outputs_);
      task_.to_predictions(outputs_.first(rows.count * graph_.output_width()), batch.classes.subspan(rows),
                           predictions.subspan(rows));
    }
  }
  if (!own_loss_ && !loss.empty()) task_.sum_losses(predictions, batch, loss);
  return predictions;
}

Floats Predictor::ensemble(const Batch& batch, Doubles loss) {
  const Floats mean = mean_.first(size_for(batch));
  task_.average(of_all_models(batch), models_, mean, scratch_);
  // An ensemble's log-probabilities serve as its logits.
  if (!loss.empty()) own_loss_ ? own_loss_->sum(mean, batch, loss) : task_.sum_losses(mean, batch, loss);
  return mean;
}

}  // namespace codistill
