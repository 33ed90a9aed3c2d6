#include "codistill/infer/evaluator.hpp"

#include <cmath>

#include "codistill/tasks/class_table.hpp"

namespace codistill {
namespace {

constexpr Index kTotals = EvaluationSetup::kTotals;

Metrics metrics_of(const Task& task, std::span<const double> sums) {
  Metrics metrics{.loss = sums[0] / sums[1], .count = sums[1]};
  if (task.chooses_classes() || task.chooses_labels()) metrics.accuracy = sums[2] / sums[3];
  if (task.data.tokens) metrics.perplexity = std::exp(metrics.loss);
  if (task.data.task == TaskKind::regress && task.data.own_loss.output_shape.empty() && !std::isnan(sums[2]))
    metrics.r2 = 1 - sums[2];
  Overlap all;
  for (std::size_t at = kTotals; at < sums.size(); at += 3) {
    const Overlap overlap{sums[at], sums[at + 1], sums[at + 2]};
    all.add(overlap);
    const bool is_ignored = std::ssize(metrics.iou) == task.data.ignored_class();
    if (task.is_dense()) metrics.iou.push_back(is_ignored ? NAN : iou_of(overlap).value_or(NAN));
  }
  if (task.chooses_labels()) metrics.f1 = dice_of(all).value_or(1);
  return metrics;
}

}  // namespace

Evaluation EvaluationSetup::unpack(std::span<const double> metrics) const {
  const Index teams = std::ssize(models);
  const auto sums_of = [&](Index block, Index model) {
    return metrics.subspan(block * columns() + model * model_columns(), model_columns());
  };
  Evaluation evaluation;
  for (Index team = 0; team < teams; ++team) {
    if (data.test) evaluation.test.push_back(metrics_of(task, sums_of(0, team)));
    if (data.validates()) evaluation.validation.push_back(metrics_of(task, sums_of(1, team)));
  }
  for (Index model = 0; validates_across_teams() && model < teams; ++model) {
    std::vector<Metrics>& by_team = evaluation.validation_by_team.emplace_back();
    std::vector<double> pooled(model_columns());
    for (Index team = 0; team < teams; ++team) {
      by_team.push_back(metrics_of(task, sums_of(2 + team, model)));
      std::ranges::transform(pooled, sums_of(2 + team, model), pooled.begin(), std::plus());
    }
    evaluation.pooled_validation.push_back(metrics_of(task, pooled));
    evaluation.pooled_validation.back().r2.reset();  // Each team's is relative to its own variance.
  }
  if (data.test && teams > 1) {
    evaluation.ensemble = metrics_of(task, sums_of(0, teams));
    if (task.chooses_classes()) evaluation.disagreement = metrics[columns() - 1] / sums_of(0, teams)[3];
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
  batch_sums_ = {"sums of batches", divide_up(rows, size) * ((teams_ + 1) * kTotals + 1)};
  overlaps_ = {"overlaps", (teams_ + 1) * setup.task.overlap_count()};
}

void Evaluator::test(TeamWeights weights, const Group& ranks, const Group* partners, std::span<double> sums) {
  if (!test_rows_) return;
  add_up(*test_rows_, ranks, sums, [&](const Batch& batch, Doubles totals) {
    sum_teams(weights, batch, test_factors_, totals);
    if (teams_ == 1) return;
    if (partners != nullptr) partners->all_gather(predictor_.of_all_models(batch));
    if (weights.front() != nullptr) sum_ensemble(batch, totals);  // Only on ranks with team 0's weights.
  });
}

void Evaluator::validate(TeamWeights weights, const Group& ranks, std::span<double> sums) {
  if (!validation_rows_) return;
  add_up(*validation_rows_, ranks, sums,
         [&](const Batch& batch, Doubles totals) { sum_teams(weights, batch, validation_factors_, totals); });
}

void Evaluator::add_up(DataLoader& loader, const Group& ranks, std::span<double> sums,
                       const std::function<void(const Batch&, Doubles)>& sum_batch) {
  const Index batches = loader.sampler().steps_per_epoch(), of_batch = (teams_ + 1) * kTotals + 1;
  const Doubles on_device = batch_sums_.first(batches * of_batch);
  zero(on_device);
  if (!overlaps_.empty()) zero(overlaps_);
  for (Index i = ranks.rank(); i < batches; i += ranks.size()) {
    sum_batch(loader.batch({0, loader.seek(i)}), on_device.subspan({i * of_batch, of_batch}));
  }
  std::vector<double> all = to_host(on_device);
  for (const auto& [both, predicted, actual] :
       overlaps_.empty() ? std::vector<Overlap>() : to_host(overlaps_))
    all.insert(all.end(), {both, predicted, actual});
  ranks.all_reduce(all);
  const Index width = setup_.model_columns();
  for (Index i = 0; i < batches * of_batch; ++i)
    sums[i % of_batch / kTotals * width + i % of_batch % kTotals] += all[i];
  for (Index i = 0; i < 3 * overlaps_.size(); ++i)
    sums[i / (width - kTotals) * width + kTotals + i % (width - kTotals)] = all[batches * of_batch + i];
}

void Evaluator::sum_teams(TeamWeights weights, const Batch& batch, ConstFloats error_factors, Doubles sums) {
  for (int team = 0; team < teams_; ++team) {
    if (weights[team] == nullptr) continue;
    const Floats predictions =
        predictor_.predict(team, *weights[team], batch, sums.subspan({team * kTotals, 2}));
    sum_scores(team, predictions, batch, error_factors, sums);
  }
}

void Evaluator::sum_ensemble(const Batch& batch, Doubles sums) {
  sum_scores(teams_, predictor_.ensemble(batch, sums.subspan({teams_ * kTotals, 2})), batch, test_factors_,
             sums);
  if (!setup_.task.chooses_classes()) return;
  argmax(predictor_.of_all_models(batch), setup_.task.outputs(), choices_);
  count_disagreements(choices_.first(teams_ * batch.rows * batch.positions), batch.classes, teams_,
                      sums.subspan({sums.size() - 1, 1}));
}

void Evaluator::sum_scores(int model, ConstFloats predictions, const Batch& batch, ConstFloats error_factors,
                           Doubles sums) const {
  const Index classes = setup_.task.overlap_count();
  setup_.task.sum_scores(predictions, batch,
                         {sums.subspan({model * kTotals + 2, 2}),
                          overlaps_.subspan({model * classes, classes}), choices_, error_factors});
}

}  // namespace codistill
