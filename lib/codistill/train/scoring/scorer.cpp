#include "codistill/train/scoring/scorer.hpp"

#include <utility>

#include "codistill/compute/prediction_kernels.hpp"

namespace codistill {

ScoreSheet::ScoreSheet(const Context& context, const TrainingData& data)
    : teams_(context.topology.teams()),
      classifies_(data.task == Task::classify),
      has_test_(data.test.has_value()),
      has_validation_(context.options.validation_fraction > 0) {}

Scores ScoreSheet::read(const std::vector<double>& sheet) const {
  const auto quality = [&](Index at) {
    return Quality{sheet[at], classifies_ ? std::optional(sheet[at + 1]) : std::nullopt};
  };
  Scores scores;
  for (Index team = 0; team < teams_; ++team) {
    if (has_test_) scores.test.push_back(quality(2 * team));
    if (has_validation_) scores.validation.push_back(quality(columns() + 2 * team));
  }
  if (has_test_ && teams_ > 1) {
    scores.ensemble = quality(2 * teams_);
    if (classifies_) scores.disagreement = sheet[columns() - 1];
  }
  return scores;
}

Scorer::Scorer(const Context& context, const TrainingData& data, Model& model, Group sharers,
               std::optional<Group> partners)
    : data_(data),
      model_(model),
      pulse_(context.job.pulse()),
      sheet_(context, data),
      sharers_(std::move(sharers)),
      partners_(std::move(partners)),
      teams_(context.topology.teams()),
      room_(kScoringRows, data.inputs, data.outputs),
      test_rows_(data.test, RowSelection(data.test ? data.test->rows : 0), data.normalization, kScoringRows),
      validation_rows_(data.training, data.rows.validation, data.normalization, kScoringRows),
      answers_("all teams' answers", teams_ * kScoringRows * data.outputs),
      outputs_("scored outputs", kScoringRows * data.outputs),
      scratch_("scoring scratch", kScoringRows * data.outputs),
      choices_("chosen classes", teams_ * kScoringRows),
      block_sums_("sums of blocks",
                  std::max(test_rows_.blocks(), validation_rows_.blocks()) * sheet_.columns()) {}

std::vector<double> Scorer::score(const std::vector<ConstFloats>& weights) {
  std::vector<double> sheet = sheet_.blank();
  if (!data_.test && validation_rows_.empty()) return sheet;
  const std::span<double> sets(sheet);
  if (data_.test) score_set(test_rows_, weights, teams_ > 1, sets.first(sheet_.columns()));
  if (!validation_rows_.empty()) {
    score_set(validation_rows_, weights, false, sets.last(sheet_.columns()));
  }
  // Each column comes from one team and is 0 elsewhere, so every rank ends up with the very same numbers.
  if (partners_) partners_->all_reduce(sheet);
  return sheet;
}

void Scorer::score_set(ScoredRows& rows, const std::vector<ConstFloats>& weights, bool with_ensemble,
                       std::span<double> means) {
  const Index blocks = rows.blocks();
  const Index columns = sheet_.columns();
  const Doubles on_device = block_sums_.first(blocks * columns);
  zero(on_device);
  for (Index block = sharers_.rank(); block < blocks; block += sharers_.size()) {
    const Batch batch = rows.block(block, room_);
    score_block(batch, weights, with_ensemble, on_device.window({block * columns, columns}));
  }
  std::vector<double> sums = to_host(on_device);
  sharers_.all_reduce(sums);
  for (Index i = 0; i < std::ssize(sums); ++i) means[i % columns] += sums[i];
  for (double& mean : means) mean /= static_cast<double>(rows.size());
}

void Scorer::score_block(const Batch& batch, const std::vector<ConstFloats>& weights, bool with_ensemble,
                         Doubles sums) {
  const Index size = batch.rows * data_.outputs;
  const bool classifies = data_.task == Task::classify;
  for (Index team = 0; team < teams_; ++team) {
    if (weights[team].empty()) continue;
    const Floats answers = answers_.window({team * size, size});
    model_.predict(weights[team], batch, classifies ? outputs_ : answers);
    if (classifies) log_softmax(outputs_.first(size), data_.outputs, 1, answers);
    judge(batch, answers, choices_, sums.window({2 * team, 2}));
    pulse_.beat();
  }
  if (!with_ensemble) return;
  const Floats all_answers = answers_.first(teams_ * size);
  if (partners_) partners_->all_gather(all_answers);
  if (weights.front().empty()) return;  // Whoever holds team 0 speaks for the ensemble.

  if (classifies) {
    log_mean_exp(all_answers, teams_, outputs_, scratch_);
    choose_classes(all_answers, data_.outputs, choices_);
    count_disagreements(choices_.first(teams_ * batch.rows), teams_, sums.window({sums.size() - 1, 1}));
  } else {
    mean_of(all_answers, teams_, outputs_);
  }
  judge(batch, outputs_.first(size), choices_, sums.window({sums.size() - 3, 2}));
}

void Scorer::judge(const Batch& batch, ConstFloats answers, DeviceSpan<std::int32_t> choices,
                   Doubles sums) const {
  if (batch.classes.empty()) return sum_squared_errors(answers, batch.targets, data_.outputs, sums);
  sum_class_losses(answers, batch.classes, data_.outputs, sums);
  choose_classes(answers, data_.outputs, choices);
  count_matches(choices, batch.classes, sums.window({1, 1}));
}

}  // namespace codistill
