#include "codistill/infer/predictor.hpp"

#include <bit>

namespace codistill {
namespace {

Index separate_outputs(const Task& task, std::span<const Model> models) {
  const Index outputs = models.front().graph().output_size();
  return outputs == task.prediction_size() ? 0 : outputs;
}

}  // namespace

Index inference_batch_size(std::span<const Model> models) {
  constexpr Index kBudget = 1 << 23;  // Floats. It allows for the outputs of an ensemble of two.
  const Graph& graph = models.front().graph();
  const Index per_sample = graph.input_size() + Network::shared_arena_size(models) + 4 * graph.output_size();
  return static_cast<Index>(std::bit_floor<std::uint64_t>(std::clamp<Index>(kBudget / per_sample, 1, 512)));
}

Predictor::Predictor(const Task& task, std::span<const Model> models)
    : task_(task),
      models_(static_cast<int>(models.size())),
      batch_size_(inference_batch_size(models)),
      networks_(Network::sharing_memory(models, batch_size_)),
      outputs_("outputs to evaluate", batch_size_ * separate_outputs(task, models)),
      members_("predictions", models_ * batch_size_ * task.prediction_size()),
      mean_("the ensemble's predictions", models_ > 1 ? batch_size_ * task.prediction_size() : 0),
      scratch_("the ensemble's scratch", mean_.size()) {}

double Predictor::bytes(const Task& task, std::span<const Model> models) {
  const Index buffers = std::ssize(models) + (models.size() > 1 ? 2 : 0);
  const Index batch_size = inference_batch_size(models);
  return Network::bytes(models, Mode::inference, batch_size) +
         static_cast<double>(batch_size *
                             (buffers * task.prediction_size() + separate_outputs(task, models))) *
             sizeof(float);
}

Floats Predictor::predict(int model, Floats weights, const Batch& batch) {
  const Index size = batch.rows * task_.prediction_size();
  const Floats predictions = members_.subspan({model * size, size});
  const Floats outputs = outputs_.empty() ? predictions : outputs_;
  networks_[model].forward(weights, batch, outputs);
  task_.to_predictions(outputs, batch, predictions);
  return predictions;
}

Floats Predictor::ensemble(const Batch& batch) {
  if (models_ == 1) return of_all_models(batch);
  const Floats mean = mean_.first(batch.rows * task_.prediction_size());
  task_.average(of_all_models(batch), models_, mean, scratch_);
  return mean;
}

}  // namespace codistill
