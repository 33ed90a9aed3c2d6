#include "codistill/train/scoring/referee.hpp"

namespace codistill {
namespace {

/// Each team scores its own model before it trains on.
class InlineReferee final : public Referee {
 public:
  InlineReferee(const Context& context, const TrainingData& data, const TeamGroups& groups, Model& model)
      : sheet_(context, data),
        scorer_(context, data, model, groups.team.during("score"), groups.partners.during("score")),
        team_(groups.index),
        weights_(context.topology.teams()) {}

  void submit(ConstFloats team_weights) override {
    weights_[team_] = team_weights;
    scores_ = sheet_.read(scorer_.score(weights_));
  }
  std::optional<Scores> result(bool /*wait*/) override { return scores_; }

 private:
  ScoreSheet sheet_;
  Scorer scorer_;
  int team_;
  std::vector<ConstFloats> weights_;
  Scores scores_;
};

}  // namespace

std::unique_ptr<Referee> make_inline_referee(const Context& context, const TrainingData& data,
                                             const TeamGroups& groups, Model& model) {
  return std::make_unique<InlineReferee>(context, data, groups, model);
}

}  // namespace codistill
