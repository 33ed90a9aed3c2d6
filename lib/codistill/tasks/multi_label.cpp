#include <cmath>

#include "codistill/core/text.hpp"
#include "codistill/tasks/statistics.hpp"
#include "codistill/tasks/task.hpp"

namespace codistill {
namespace {

/// Independent 0/1 labels, for a sample or for each of its positions. Its predictions are their logits.
class MultiLabel final : public Task {
 public:
  explicit MultiLabel(const DataSpec& spec) : Task(spec), stride_(spec.label_form().stride) {}

  Index outputs() const override { return element_count(data.target_shape()); }
  std::string description() const override {
    return fmt::format("multi-label{}, {}: {}",
                       is_dense() ? " in the shape " + format_shape(data.target_shape()) : "",
                       counted(data.classes.size(), "label"), format_list(data.classes.names));
  }
  LossSpec loss(const LossOptions& options) const override {
    return options.spec(TaskLoss::bce, DistillLoss::cross_entropy);
  }
  double chance_loss(double /*target_mean_square*/) const override { return std::log(2); }

  void average(ConstFloats members, int count, Floats mean, Floats /*scratch*/) const override {
    mean_of_logits(members, count, mean);
  }
  void sum_losses(ConstFloats logits, const Batch& batch, Doubles totals) const override {
    sum_element_losses(TaskLoss::bce, logits, batch.targets, outputs(), totals);
    count_targets(batch.targets, outputs(), totals.subspan({1, 1}));
  }
  void sum_scores(ConstFloats logits, const Batch& batch, const Scores& scores) const override {
    count_matches(logits, batch.targets, outputs(), scores.totals);
    count_targets(batch.targets, outputs(), scores.totals.subspan({1, 1}));
    add_overlaps(logits, batch.targets, stride_, scores.overlaps);
  }
  bool chooses_labels() const override { return true; }
  bool is_dense() const override { return outputs() > data.classes.size(); }
  std::unique_ptr<Statistics> make_statistics(const Group& ranks) const override {
    return make_label_scores(ranks, data.classes, stride_, is_dense());
  }

  OutputFormat output_format() const override {
    OutputFormat format{"probability", data.target_shape(), {}};
    if (is_dense()) return format;
    for (const std::string& name : data.classes.names) format.columns.push_back("probability_" + name);
    return format;
  }
  void to_output(Predictions& logits) const override {
    for (float& value : logits.values) {
      logits.choices.push_back(value > 0 ? 1 : 0);
      value = 1 / (1 + std::exp(-value));
    }
  }

 private:
  Index stride_;
};

}  // namespace

std::unique_ptr<Task> make_multi_label(const DataSpec& spec) { return std::make_unique<MultiLabel>(spec); }

}  // namespace codistill
