#include <cmath>

#include "codistill/compute/metric_kernels.hpp"
#include "codistill/core/text.hpp"
#include "codistill/tasks/statistics.hpp"
#include "codistill/tasks/task.hpp"

namespace codistill {
namespace {

class Classification final : public Task {
 public:
  using Task::Task;

  Index outputs() const override { return data.classes.size(); }
  std::string description() const override {
    const std::string where =
        data.positions().empty() ? "" : fmt::format(" each of {} positions", format_shape(data.positions()));
    return fmt::format("classify{}, {} classes{}: {}", where, outputs(),
                       data.has_one_logit ? " from one logit" : "", format_list(data.classes.names));
  }
  LossSpec loss(const LossOptions& options) const override {
    return options.spec(TaskLoss::cross_entropy, DistillLoss::cross_entropy);
  }
  double chance_loss(double /*target_mean_square*/) const override { return std::log(outputs()); }

  void to_predictions(Floats logits, Classes /*classes*/, Floats log_p) const override {
    log_softmax(logits, outputs(), 1, log_p);
  }
  void average(ConstFloats members, int count, Floats mean, Floats scratch) const override {
    log_mean_exp(members, count, mean, scratch);
  }
  void sum_losses(ConstFloats log_p, const Batch& batch, Doubles totals) const override {
    sum_class_losses(log_p, batch.classes, outputs(), totals);
    count_labels(batch.classes, totals.subspan({1, 1}));
  }
  void sum_scores(ConstFloats log_p, const Batch& batch, const Scores& scores) const override {
    argmax(log_p, outputs(), scores.choices);
    count_matches(scores.choices, batch.classes, scores.totals);
    count_labels(batch.classes, scores.totals.subspan({1, 1}));
    if (is_dense()) add_overlaps(scores.choices, batch.classes, scores.overlaps);
  }
  bool is_dense() const override { return data.has_class_per_position(); }
  bool chooses_classes() const override { return true; }
  std::unique_ptr<Statistics> make_statistics(const Group& ranks) const override {
    return make_confusion_matrix(ranks, data, is_dense());
  }

  OutputFormat output_format() const override {
    OutputFormat format{"probability", data.positions(), {}};
    format.shape.insert(data.class_axis == ClassAxis::first ? format.shape.begin() : format.shape.end(),
                        outputs());
    if (data.has_class_per_position()) return format;
    for (const std::string& name : data.classes.names) format.columns.push_back("probability_" + name);
    return format;
  }
  void to_output(Predictions& log_p) const override {
    for (float& value : log_p.values) value = std::exp(value);
    if (data.class_axis != ClassAxis::first) return;
    // From [rows, positions, classes] to the order of the model's own output.
    const std::vector<float> by_position = log_p.values;
    const Index classes = outputs(), position_count = positions(), size = classes * position_count;
    for (Index i = 0; i < std::ssize(by_position); ++i)
      log_p.values[i / size * size + i % classes * position_count + i % size / classes] = by_position[i];
  }
};

}  // namespace

std::unique_ptr<Task> make_classification(const DataSpec& spec) {
  return std::make_unique<Classification>(spec);
}

}  // namespace codistill
