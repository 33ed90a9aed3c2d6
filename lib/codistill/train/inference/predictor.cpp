#include "codistill/train/inference/predictor.hpp"

#include "codistill/compute/metric_kernels.hpp"
#include "codistill/compute/prediction_kernels.hpp"
#include "codistill/train/plan.hpp"
#include "codistill/train/saving/model_state.hpp"

namespace codistill {
namespace {

Batch rows_of(const Batch& batch, Range rows) {
  const auto part = [&](auto values) {
    const Index width = values.size() / batch.rows;
    return values.window({rows.first * width, rows.count * width});
  };
  return {.rows = rows.count,
          .inputs = part(batch.inputs),
          .classes = part(batch.classes),
          .targets = part(batch.targets)};
}

/// This device may lack the precision that the run was trained in.
TrainOptions in_float32(TrainOptions options) {
  options.precision = Precision::fp32;
  return options;
}

}  // namespace

Predictor::Predictor(const SavedModel& saved, bool classifies, Index most_rows, Pulse& pulse)
    : classifies_(classifies),
      pulse_(pulse),
      model_(make_model(in_float32(saved.options), saved.widths, 1, 0)),
      of_teams_("all teams' answers", std::ssize(saved.teams) * kScoringRows * model_->outputs()),
      outputs_("outputs", kScoringRows * model_->outputs()),
      scratch_("scratch", outputs_.size()),
      values_("answers", most_rows * model_->outputs()),
      choices_("chosen classes", most_rows),
      losses_("losses of blocks", divide_up(most_rows, kScoringRows)) {
  for (const int team : saved.teams) {
    State state;
    add_weights(state, "model", model_->layout(), weights_.emplace_back("weights", model_->layout().size()));
    saved.reader.restore(state, team, pulse);
  }
}

Answers Predictor::answer(Range rows, const Batch& batch) {
  const Index width = model_->outputs();
  const Index blocks = divide_up(rows.count, kScoringRows);
  for (Index i = 0; i < blocks; ++i) {
    const Range place = Range{0, rows.count}.block(i, kScoringRows);
    const Batch block = rows_of(batch, place);
    const Floats values = values_.window({place.first * width, place.count * width});
    answer_block(block, values);
    if (classifies_) choose_classes(values, width, choices_.window(place));
    if (!block.classes.empty()) sum_class_losses(values, block.classes, width, losses_.window({i, 1}));
    if (!block.targets.empty()) sum_squared_errors(values, block.targets, width, losses_.window({i, 1}));
  }
  return {.rows = rows,
          .values = to_host(values_.first(rows.count * width)),
          .choices = to_host(choices_.first(classifies_ ? rows.count : 0)),
          .classes = to_host(batch.classes),
          .targets = to_host(batch.targets),
          .block_losses = to_host(losses_.first(blocks))};
}

void Predictor::answer_block(const Batch& block, Floats values) {
  const auto teams = static_cast<int>(weights_.size());
  for (int team = 0; team < teams; ++team) {
    const Floats own = teams == 1 ? values : of_teams_.window({team * values.size(), values.size()});
    model_->predict(weights_[team], block, classifies_ ? outputs_ : own);
    if (classifies_) log_softmax(outputs_.first(own.size()), model_->outputs(), 1, own);
    pulse_.beat();
  }
  if (teams == 1) return;
  const Floats all = of_teams_.first(teams * values.size());
  if (classifies_) {
    log_mean_exp(all, teams, values, scratch_);
  } else {
    mean_of(all, teams, values);
  }
}

}  // namespace codistill
