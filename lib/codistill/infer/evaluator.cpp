#include "codistill/infer/evaluator.hpp"

#include <cmath>

namespace codistill {

Evaluation EvaluationSetup::unpack(std::span<const double> metrics) const {
  const Index teams = std::ssize(models);
  const auto metrics_of = [&](double loss, double accuracy) {
    return Metrics{loss, task.chooses_classes() ? std::optional(accuracy) : std::nullopt,
                   data.spec.tokens ? std::optional(std::exp(loss)) : std::nullopt,
                   data.spec.task == TaskKind::regress && !std::isnan(accuracy) ? std::optional(accuracy)
                                                                                : std::nullopt};
  };
  const auto pair_at = [&](Index at) { return metrics_of(metrics[at], metrics[at + 1]); };
  Evaluation evaluation;
  for (Index team = 0; team < teams; ++team) {
    if (data.test) evaluation.test.push_back(pair_at(2 * team));
    if (data.validates()) evaluation.validation.push_back(pair_at(columns() + 2 * team));
  }
  for (Index model = 0; validates_across_teams() && model < teams; ++model) {
    std::vector<Metrics>& by_team = evaluation.validation_by_team.emplace_back();
    double loss = 0, accuracy = 0, targets = 0;
    for (Index team = 0; team < teams; ++team) {
      const Range block{(2 + team) * columns(), columns()};
      const Metrics& own = by_team.emplace_back(pair_at(block.first + 2 * model));
      const double count = metrics[block.end() - 1];
      loss += count * own.loss;
      accuracy += count * own.accuracy.value_or(0);
      targets += count;
    }
    evaluation.pooled_validation.push_back(metrics_of(loss / targets, accuracy / targets));
    evaluation.pooled_validation.back().r2.reset();  // Each team's is relative to its own variance.
  }
  if (data.test && teams > 1) {
    evaluation.ensemble = pair_at(2 * teams);
    if (task.chooses_classes()) evaluation.disagreement = metrics[columns() - 1];
  }
  return evaluation;
}

Evaluator::Evaluator(const EvaluationSetup& setup)
    : setup_(setup),
      teams_(static_cast<int>(setup.models.size())),
      predictor_(setup.task, setup.models),
      choices_("chosen classes", teams_ * predictor_.batch_size() * setup.task.positions()) {
  const TrainingData& data = setup.data;
  const Index size = predictor_.batch_size();
  if (data.test) test_rows_.emplace(*data.test, RowSelection(data.test->rows), size, size);
  const auto on_device = [](const Baseline& baseline) {
    return DeviceBuffer<float>::adopt("error factors", baseline.error_factors);
  };
  test_factors_ = on_device(data.test_baseline);
  validation_factors_ = on_device(data.validation_baseline);
  if (data.validates())
    validation_rows_.emplace(data.validation ? *data.validation : *data.training, data.rows.validation, size,
                             size);
  const Index rows = std::max(data.test ? data.test->rows : 0, data.rows.validation.size());
  batch_sums_ = {"sums of batches", divide_up(rows, size) * setup.columns()};
}

void Evaluator::test(TeamWeights weights, const Group& ranks, const Group* partners,
                     std::span<double> means) {
  if (!test_rows_) return;
  average(*test_rows_, ranks, means, [&](const Batch& batch, Doubles sums) {
    sum_teams(weights, batch, test_factors_, sums);
    if (teams_ == 1) return;
    if (partners != nullptr) partners->all_gather(predictor_.of_all_models(batch));
    if (weights.front() != nullptr) sum_ensemble(batch, sums);  // Only on ranks with team 0's weights.
  });
}

void Evaluator::validate(TeamWeights weights, const Group& ranks, std::span<double> means) {
  if (!validation_rows_) return;
  average(*validation_rows_, ranks, means,
          [&](const Batch& batch, Doubles sums) { sum_teams(weights, batch, validation_factors_, sums); });
}

void Evaluator::average(DataLoader& loader, const Group& ranks, std::span<double> means,
                        const std::function<void(const Batch&, Doubles)>& sum_batch) {
  const Index batches = loader.sampler().steps_per_epoch();
  const Index columns = setup_.columns();
  const Doubles on_device = batch_sums_.first(batches * columns);
  zero(on_device);
  for (Index i = ranks.rank(); i < batches; i += ranks.size()) {
    sum_batch(loader.batch({0, loader.seek(i)}), on_device.subspan({i * columns, columns}));
  }
  std::vector<double> sums = to_host(on_device);
  ranks.all_reduce(sums);
  for (Index i = 0; i < std::ssize(sums); ++i) means[i % columns] += sums[i];
  for (double& mean : means) mean /= static_cast<double>(loader.count_all_targets());
}

void Evaluator::sum_teams(TeamWeights weights, const Batch& batch, ConstFloats error_factors, Doubles sums) {
  for (int team = 0; team < teams_; ++team) {
    if (weights[team] == nullptr) continue;
    sum_metrics(predictor_.predict(team, *weights[team], batch), batch, error_factors,
                sums.subspan({2 * team, 2}));
  }
}

void Evaluator::sum_ensemble(const Batch& batch, Doubles sums) {
  sum_metrics(predictor_.ensemble(batch), batch, test_factors_, sums.subspan({2 * teams_, 2}));
  if (!setup_.task.chooses_classes()) return;
  argmax(predictor_.of_all_models(batch), setup_.task.outputs(), choices_);
  count_disagreements(choices_.first(teams_ * batch.rows * batch.positions), teams_,
                      sums.subspan({sums.size() - 1, 1}));
}

void Evaluator::sum_metrics(ConstFloats predictions, const Batch& batch, ConstFloats error_factors,
                            Doubles sums) const {
  setup_.task.sum_losses(predictions, batch, sums);
  if (!error_factors.empty()) sum_explained(predictions, batch.targets, error_factors, sums.subspan({1, 1}));
  if (!setup_.task.chooses_classes()) return;
  argmax(predictions, setup_.task.outputs(), choices_);
  count_matches(choices_, batch.classes, sums.subspan({1, 1}));
}

}  // namespace codistill
