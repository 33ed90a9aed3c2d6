#pragma once

#include <memory>

#include "codistill/compute/loss_kernels.hpp"
#include "codistill/compute/metric_kernels.hpp"
#include "codistill/data/data_spec.hpp"

namespace codistill {

class Group;
class Statistics;
struct Predictions;

struct LossOptions {
  double label_smoothing = 0;
  double distill_weight = 1;
  double temperature = 1;
  std::optional<DistillLoss> distill_loss;  ///< The task has a default.

  LossSpec spec(TaskLoss task_loss, DistillLoss by_default) const {
    return {task_loss, static_cast<float>(label_smoothing), distill_loss.value_or(by_default),
            static_cast<float>(distill_weight), static_cast<float>(temperature)};
  }
};

/// How `predict` writes the values of each row.
struct OutputFormat {
  std::string dataset;               ///< In an HDF5 file.
  Shape shape;                       ///< Of one row there.
  std::vector<std::string> columns;  ///< In a CSV file. None where that cannot hold them.
};

/// What a model's outputs mean: their number, the loss, the metrics, and the form of predictions.
///
/// Predictions are [rows, prediction_size] on the device, in the form in which they are averaged and
/// evaluated: log-probabilities, or a regression's outputs.
class Task {
 public:
  /// The spec must outlive it.
  explicit Task(const DataSpec& spec) : data(spec) {}
  virtual ~Task() = default;

  /// The last axis of a model's output.
  virtual Index outputs() const = 0;
  /// At how many positions a row has that many outputs, and a class.
  Index positions() const { return element_count(data.positions()); }
  virtual Index prediction_size() const { return positions() * outputs(); }
  /// For the banner.
  virtual std::string description() const = 0;
  /// Throws for options that do not suit the task.
  virtual LossSpec loss(const LossOptions& options) const = 0;

  /// Turns some rows of a model's outputs into predictions. Where those are as many, they are the same
  /// memory.
  virtual void to_predictions(Floats /*outputs*/, Classes /*classes*/, Floats /*predictions*/) const {}
  /// An ensemble's predictions from those of its members, [count, rows, prediction_size]. `scratch` is as
  /// large as `mean`.
  virtual void average(ConstFloats members, int count, Floats mean, Floats scratch) const = 0;
  /// Writes the sum of the rows' losses.
  virtual void sum_losses(ConstFloats predictions, const Batch& batch, Doubles total) const = 0;
  /// Whether the largest prediction of a row, or of each of its positions, chooses one of data.classes. Then
  /// there is an accuracy.
  virtual bool chooses_classes() const { return false; }
  /// What `eval` reports beside the loss.
  virtual std::unique_ptr<Statistics> make_statistics(const Group& ranks) const = 0;

  virtual OutputFormat output_format() const = 0;
  /// Turns predictions on the host into the rows and values that users get.
  virtual void to_output(Predictions& /*predictions*/) const {}

  const DataSpec& data;
};

std::unique_ptr<Task> make_classification(const DataSpec& spec);
std::unique_ptr<Task> make_regression(const DataSpec& spec);
std::unique_ptr<Task> make_language_model(const DataSpec& spec);

inline std::unique_ptr<Task> make_task(const DataSpec& spec) {
  if (spec.task == TaskKind::language_model) return make_language_model(spec);
  return spec.task == TaskKind::classify ? make_classification(spec) : make_regression(spec);
}

}  // namespace codistill
