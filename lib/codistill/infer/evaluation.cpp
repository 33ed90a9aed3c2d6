#include "codistill/infer/evaluation.hpp"

namespace codistill {
namespace {

class InlineEvaluation final : public EvaluationService {
 public:
  InlineEvaluation(const EvaluationSetup& setup, const TeamGroups& groups)
      : setup_(setup),
        own_(groups.index),
        training_(groups.training.during("evaluate")),
        team_(groups.team.during("evaluate")),
        partners_(groups.partners.during("evaluate")) {
    if (setup.has_rows()) evaluator_.emplace(setup);
    if (!evaluation_sends_weights(setup) || setup.has_same_weights) return;
    for (int team = 0; team < partners_.size(); ++team) {
      if (team == own_) continue;
      const Model& model = setup.models[team];
      received_.try_emplace(team, model,
                            flat_buffers_.emplace_back("weights to evaluate", model.layout().size()));
    }
  }

  void submit(const Weights& team_weights) override {
    if (!evaluator_) return;
    std::vector<const Weights*> own_only(partners_.size());
    own_only[own_] = &team_weights;
    const auto all =
        evaluation_sends_weights(setup_) ? all_weights(team_weights) : std::vector<const Weights*>();
    std::vector<double> metrics(setup_.metric_count());
    const auto block = [&](Index number) {
      return std::span(metrics).subspan(number * setup_.columns(), setup_.columns());
    };
    if (all.empty()) {
      evaluator_->test(own_only, team_, &partners_, block(0));
    } else {
      evaluator_->test(all, training_, nullptr, block(0));
      if (own_ > 0) std::ranges::fill(block(0), 0);
    }
    if (setup_.validates_across_teams()) {
      const std::span<double> on_own_rows = block(2 + own_);
      evaluator_->validate(all, team_, on_own_rows);
      const Index width = setup_.model_columns();
      std::ranges::copy(on_own_rows.subspan(own_ * width, width), &block(1)[own_ * width]);
    } else {
      evaluator_->validate(own_only, team_, block(1));
    }
    // Each column is 0 in all teams but one, so every rank ends up with the very same numbers.
    partners_.all_reduce(metrics);
    evaluation_ = setup_.unpack(metrics);
  }

  std::optional<Evaluation> result(bool /*wait*/) override { return evaluation_; }

 private:
  /// Each rank sends its partners an equal part, so that the weights cross between two teams only once.
  std::vector<const Weights*> all_weights(const Weights& team_weights) {
    std::vector all(partners_.size(), &team_weights);
    for (int team = 0; team < partners_.size() && !received_.empty(); ++team) {
      if (team != own_) all[team] = &received_.at(team);
      const Floats flat = all[team]->master();
      partners_.broadcast(flat.subspan(Range{0, flat.size()}.share(team_.rank(), team_.size())), team);
      for (const TypedBuffer& frozen : all[team]->frozen()) {
        if (!has_frozen_weights_ && !frozen.empty()) partners_.broadcast(frozen.buffer(), team);
      }
      if (team == own_) continue;
      team_.all_gather(flat);
      all[team]->update_working_copy();
    }
    has_frozen_weights_ = true;
    return all;
  }

  EvaluationSetup setup_;
  int own_;
  Group training_, team_, partners_;
  std::optional<Evaluator> evaluator_;
  std::vector<DeviceBuffer<float>> flat_buffers_;
  std::map<int, Weights> received_;  ///< By team. None unless weights are sent.
  bool has_frozen_weights_ = false;
  Evaluation evaluation_;
};

}  // namespace

bool evaluation_sends_weights(const EvaluationSetup& setup) {
  if (setup.validates_across_teams() || setup.has_same_weights) return true;
  if (!setup.data.test || setup.models.size() == 1) return false;
  double weights = 0;
  for (const Model& model : setup.models) weights += static_cast<double>(model.layout().value_count());
  return weights < static_cast<double>(setup.data.test->rows * std::ssize(setup.models)) *
                       static_cast<double>(setup.task.prediction_size());
}

std::unique_ptr<EvaluationService> make_inline_evaluation(const EvaluationSetup& setup,
                                                          const TeamGroups& groups) {
  return std::make_unique<InlineEvaluation>(setup, groups);
}

}  // namespace codistill
