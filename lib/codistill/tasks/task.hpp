#pragma once

#include <memory>

#include "codistill/compute/loss_kernels.hpp"
#include "codistill/compute/metric_kernels.hpp"
#include "codistill/data/data_spec.hpp"

namespace codistill {

class Group;
class Model;
class OwnLossNetwork;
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

/// Where a batch's figures beside the loss go, and what they need.
struct Scores {
  /// The labels that are right, or the share of the variance that is left. Then the labels that count.
  Doubles totals;
  DeviceSpan<Overlap> overlaps;  ///< Added to.
  DeviceSpan<std::int32_t> choices;
  ConstFloats error_factors;  ///< Those of the set's baseline.
};

/// What a model's outputs mean: their number, the loss, the metrics, and the form of predictions.
///
/// Predictions are [rows, prediction_size] on the device, in the form in which they are averaged and
/// evaluated: log-probabilities, the logits of independent labels, or a regression's outputs.
class Task {
 public:
  /// The spec must outlive it.
  explicit Task(const DataSpec& spec);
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
  /// That of guessing: of equal odds for all classes, or of 0 for all targets.
  virtual double chance_loss(double target_mean_square) const = 0;
  /// Null unless the user's own loss takes the place of the task's.
  std::unique_ptr<OwnLossNetwork> make_own_loss(bool trains, Index max_rows) const;

  /// Turns some rows of a model's outputs into predictions. Where those are as many, they are the same
  /// memory.
  virtual void to_predictions(Floats /*outputs*/, Classes /*classes*/, Floats /*predictions*/) const {}
  /// An ensemble's predictions from those of its members, [count, rows, prediction_size]. `scratch` is as
  /// large as `mean`.
  virtual void average(ConstFloats members, int count, Floats mean, Floats scratch) const = 0;
  /// Writes the sum of the losses, and what their mean is over.
  virtual void sum_losses(ConstFloats predictions, const Batch& batch, Doubles totals) const = 0;
  virtual void sum_scores(ConstFloats /*predictions*/, const Batch& /*batch*/,
                          const Scores& /*scores*/) const {}
  /// Whether the largest prediction of a row, or of each of its positions, chooses one of data.classes. Then
  /// there is an accuracy.
  virtual bool chooses_classes() const { return false; }
  /// Whether each prediction says yes or no to one of them. Then there are an accuracy and an F1.
  virtual bool chooses_labels() const { return false; }
  /// Whether it does either at each of many positions. Then each class has an IoU.
  virtual bool is_dense() const { return false; }
  /// How many overlaps its scores have.
  Index overlap_count() const { return is_dense() || chooses_labels() ? data.classes.size() : 0; }
  /// What `eval` reports beside the loss.
  virtual std::unique_ptr<Statistics> make_statistics(const Group& ranks) const = 0;

  virtual OutputFormat output_format() const = 0;
  /// Turns predictions on the host into the rows and values that users get.
  virtual void to_output(Predictions& /*predictions*/) const {}

  const DataSpec& data;

 private:
  std::shared_ptr<const Model> own_loss_;
};

std::unique_ptr<Task> make_classification(const DataSpec& spec);
std::unique_ptr<Task> make_regression(const DataSpec& spec);
std::unique_ptr<Task> make_language_model(const DataSpec& spec);
std::unique_ptr<Task> make_multi_label(const DataSpec& spec);
std::unique_ptr<Task> make_task(const DataSpec& spec);

}  // namespace codistill
