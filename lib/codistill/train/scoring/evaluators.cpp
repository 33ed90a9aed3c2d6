#include "codistill/train/scoring/evaluators.hpp"

#include <array>
#include <utility>

namespace codistill {
namespace {

using Order = std::array<int, 1>;
constexpr Order kScore{1};
constexpr Order kDismissed{0};

class RemoteReferee final : public Referee {
 public:
  RemoteReferee(const Context& context, const TrainingData& data, Group line, Index weight_count)
      : line_(std::move(line)),
        sheet_(context, data),
        scores_(sheet_.blank()),
        sent_("weights for the evaluators",
              line_.rank() % context.topology.team_size() == 0 ? weight_count : 0) {}

  void submit(ConstFloats team_weights) override {
    const int evaluator = line_.size() - 1;
    if (line_.rank() == 0) pending_.push_back(line_.start_send(kScore, evaluator));
    if (!sent_.empty()) {
      copy(team_weights, sent_);
      pending_.push_back(line_.start_send(sent_, evaluator));
    }
    pending_.push_back(line_.start_broadcast(scores_, evaluator));
  }

  std::optional<Scores> result(bool wait) override {
    std::erase_if(pending_, [&](Request& request) {
      if (wait) request.wait();
      return request.test();
    });
    return pending_.empty() ? std::optional(sheet_.read(scores_)) : std::nullopt;
  }

 private:
  Group line_;
  ScoreSheet sheet_;
  std::vector<double> scores_;
  DeviceBuffer<float> sent_;
  std::vector<Request> pending_;
};

}  // namespace

EvaluatorLink::EvaluatorLink(const Context& context, const TrainingData& data)
    : context_(context), data_(data) {
  Job& job = context.job;
  const int first = context.topology.training_ranks();
  // Not over NCCL: it needs one order for all transfers, and the training would wait behind a busy evaluator.
  if (job.rank() <= first) {
    line_ = job.make_group("evaluators' line", rank_range(0, first + 1), Traffic::light)
                .during(job.rank() < first ? "wait for scores" : "wait for weights to score");
  }
  if (job.rank() >= first) {
    evaluators_ =
        job.make_group("evaluators", rank_range(first, context.topology.evaluators())).during("score");
  }
}

std::unique_ptr<Referee> EvaluatorLink::make_referee(Index weight_count) const {
  return std::make_unique<RemoteReferee>(context_, data_, line_.value(), weight_count);
}

void EvaluatorLink::dismiss() const {
  if (context_.job.rank() == 0) line_->send(kDismissed, line_->size() - 1);
}

void EvaluatorLink::serve(const Plan& plan) const {
  const std::unique_ptr<Model> model = make_model(context_, plan);
  const Group& evaluators = evaluators_.value();
  Scorer scorer(context_, data_, *model, evaluators, std::nullopt);
  std::vector<DeviceBuffer<float>> weights;
  while (std::ssize(weights) < context_.topology.teams()) {
    weights.emplace_back("weights to score", model->layout().size());
  }

  while (true) {
    Order order{};
    if (line_) line_->receive(order, 0);
    evaluators.during("wait for weights to score").broadcast(order, 0);
    if (order == kDismissed) return;
    for (int team = 0; team < context_.topology.teams(); ++team) {
      if (line_) line_->receive(weights[team], context_.topology.master_of(team));
      evaluators.broadcast(weights[team], 0);
    }
    std::vector<double> sheet = scorer.score({weights.begin(), weights.end()});
    if (line_) line_->broadcast(sheet, line_->rank());
  }
}

}  // namespace codistill
