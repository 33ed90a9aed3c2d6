#include <cmath>

#include "codistill/compute/metric_kernels.hpp"
#include "codistill/core/text.hpp"
#include "codistill/tasks/statistics.hpp"
#include "codistill/tasks/task.hpp"

namespace codistill {
namespace {

class NoStatistics final : public Statistics {
 public:
  void add(const Predictions& /*predictions*/) override {}
  void report(Json& /*document*/, std::string& /*text*/) override {}
};

class Regression final : public Task {
 public:
  using Task::Task;

  Index outputs() const override { return element_count(data.output_shape()); }
  std::string description() const override {
    return "regress, " + (is_field() ? "targets of the shape " + format_shape(data.schema.label_nd_shape)
                                     : counted(data.schema.label_width, "target"));
  }

  LossSpec loss(const LossOptions& options) const override {
    const LossSpec spec = options.spec(data.regression_loss, DistillLoss::mse);
    if (spec.distill_loss != DistillLoss::mse) {
      throw bad_input("--distill-loss {} compares class probabilities, but this is a regression. Use mse.",
                      spec.distill_loss == DistillLoss::kl ? "kl" : "cross_entropy");
    }
    if (options.label_smoothing > 0)
      throw bad_input("--label-smoothing needs classes, but this is a regression.");
    return spec;
  }
  /// For L1 and Huber it is an upper bound.
  double chance_loss(double target_mean_square) const override {
    return data.regression_loss == TaskLoss::mse ? target_mean_square : std::sqrt(target_mean_square);
  }

  void average(ConstFloats members, int count, Floats mean, Floats /*scratch*/) const override {
    mean_of(members, count, mean);
  }
  void sum_losses(ConstFloats predictions, const Batch& batch, Doubles totals) const override {
    sum_element_losses(data.regression_loss, predictions, batch.targets, outputs(), totals);
    count_targets(batch.targets, outputs(), totals.subspan({1, 1}));
  }
  void sum_scores(ConstFloats predictions, const Batch& batch, const Scores& scores) const override {
    if (!scores.error_factors.empty() && predicts_targets())
      sum_scaled_errors(predictions, batch.targets, scores.error_factors, scores.totals);
  }
  std::unique_ptr<Statistics> make_statistics(const Group& ranks) const override {
    return predicts_targets() ? make_residuals(ranks, data) : std::make_unique<NoStatistics>();
  }

  OutputFormat output_format() const override {
    if (outputs() == 1) return {"prediction", {}, {"prediction"}};
    OutputFormat format{"prediction", data.output_shape(), {}};
    const std::vector<std::string>& names = data.schema.label_columns;
    for (Index i = 0; i < outputs(); ++i)
      format.columns.push_back("prediction_" +
                               (names.empty() || !predicts_targets() ? std::to_string(i) : names[i]));
    return format;
  }

  void to_output(Predictions& predictions) const override {
    for (Index i = 0; data.targets && i < std::ssize(predictions.values); ++i) {
      float& value = predictions.values[i];
      value =
          static_cast<float>(value * data.targets.scale(i % outputs()) + data.targets.offset(i % outputs()));
    }
  }

 private:
  bool predicts_targets() const { return data.own_loss.output_shape.empty(); }
  bool is_field() const { return !data.schema.label_nd_shape.empty(); }
};

}  // namespace

std::unique_ptr<Task> make_regression(const DataSpec& spec) { return std::make_unique<Regression>(spec); }

}  // namespace codistill
