#include <cmath>

#include "codistill/compute/token_kernels.hpp"
#include "codistill/core/text.hpp"
#include "codistill/tasks/statistics.hpp"
#include "codistill/tasks/task.hpp"

namespace codistill {
namespace {

class Perplexity final : public Statistics {
 public:
  void add(const Predictions& /*predictions*/) override {}
  void report(Json& document, std::string& text) override {
    const double perplexity = std::exp(document["loss"].get<double>());
    document["perplexity"] = perplexity;
    text += ", perplexity " + format_perplexity(perplexity);
  }
};

/// Each position predicts the next token. Its prediction is only the log-probability of the token that does
/// come. That is all that the loss of a model or an ensemble needs, and one value in place of a vocabulary's.
class LanguageModel final : public Task {
 public:
  using Task::Task;

  Index outputs() const override { return data.tokens.vocabulary; }
  Index prediction_size() const override { return data.tokens.sample_length(); }
  std::string description() const override {
    return fmt::format("language-model, a vocabulary of {}", format_count(outputs()));
  }
  LossSpec loss(const LossOptions& options) const override {
    return options.spec(TaskLoss::cross_entropy, DistillLoss::cross_entropy);
  }
  double chance_loss(double /*target_mean_square*/) const override { return std::log(outputs()); }

  void to_predictions(Floats logits, Classes targets, Floats log_p) const override {
    target_log_probabilities(logits, targets, outputs(), log_p);
  }
  void average(ConstFloats members, int count, Floats mean, Floats scratch) const override {
    log_mean_exp(members, count, mean, scratch);
  }
  void sum_losses(ConstFloats log_p, const Batch& batch, Doubles totals) const override {
    sum_negated(log_p, totals);
    count_labels(batch.classes, totals.subspan({1, 1}));
  }
  std::unique_ptr<Statistics> make_statistics(const Group& /*ranks*/) const override {
    return std::make_unique<Perplexity>();
  }

  OutputFormat output_format() const override { return {"log_probability", {}, {"log_probability"}}; }

  /// Running text has a row for each token. Nothing predicts the first.
  void to_output(Predictions& predictions) const override {
    if (predictions.rows.count == 0 || predictions.is_by_document) return;
    std::vector<float>& values = predictions.values;
    values.resize(values.size() - std::ranges::count(predictions.classes, kNoTarget));
    const bool is_first = predictions.rows.first == 0;
    if (is_first) values.insert(values.begin(), NAN);
    predictions.rows = {predictions.rows.first * prediction_size() + (is_first ? 0 : 1), std::ssize(values)};
  }
};

}  // namespace

std::unique_ptr<Task> make_language_model(const DataSpec& spec) {
  return std::make_unique<LanguageModel>(spec);
}

}  // namespace codistill
