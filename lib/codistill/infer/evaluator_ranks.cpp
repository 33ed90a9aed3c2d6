#include "codistill/infer/evaluation.hpp"

#include <array>
#include "codistill/core/pinned_buffer.hpp"

namespace codistill {
namespace {

using Command = std::array<int, 1>;
constexpr Command kEvaluate{1};
constexpr Command kDismissed{0};

class RemoteEvaluation final : public EvaluationService {
 public:
  /// `weight_count` is 0 on all but team leaders.
  RemoteEvaluation(const EvaluationSetup& setup, Group link, Index weight_count)
      : setup_(setup), link_(std::move(link)), metrics_(2 * setup.columns()), sent_(weight_count) {}

  void submit(const Weights& team_weights) override {
    const int evaluator = link_.size() - 1;
    if (link_.rank() == 0) pending_.push_back(link_.start_send(kEvaluate, evaluator));
    if (!sent_.empty()) {
      copy_to_host(team_weights.master(), sent_.span());
      pending_.push_back(link_.start_send(sent_, evaluator));
      for (const TypedBuffer& frozen : team_weights.frozen()) {
        if (!has_sent_frozen_ && !frozen.empty())
          pending_.push_back(link_.start_send(frozen.buffer(), evaluator));
      }
      has_sent_frozen_ = true;
    }
    pending_.push_back(link_.start_broadcast(metrics_, evaluator));
  }

  std::optional<Evaluation> result(bool wait) override {
    std::erase_if(pending_, [&](Request& request) {
      if (wait) request.wait();
      return request.test();
    });
    return pending_.empty() ? std::optional(setup_.unpack(metrics_)) : std::nullopt;
  }

 private:
  EvaluationSetup setup_;
  Group link_;
  std::vector<double> metrics_;
  PinnedBuffer<float> sent_;
  bool has_sent_frozen_ = false;
  std::vector<Request> pending_;
};

}  // namespace

EvaluatorLink::EvaluatorLink(Job& job, const Topology& topology, const EvaluationSetup& setup)
    : topology_(topology), setup_(setup) {
  const int first = topology.training_ranks();
  // Not over NCCL: it needs one order for all transfers, and the training would wait behind a busy evaluator.
  if (job.rank() <= first) {
    link_ = job.make_group("link to the evaluators", rank_range(0, first + 1), Traffic::light)
                .during(job.rank() < first ? "wait for the evaluators" : "wait for weights to evaluate");
  }
  if (job.rank() >= first)
    evaluators_ = job.make_group("evaluators", rank_range(first, topology.evaluators())).during("evaluate");
}

std::unique_ptr<EvaluationService> EvaluatorLink::make_service() const {
  const int team = topology_.team_of(link_->rank());
  const bool is_leader = link_->rank() == topology_.leader_of(team);
  return std::make_unique<RemoteEvaluation>(setup_, *link_,
                                            is_leader ? setup_.models[team].layout().size() : 0);
}

void EvaluatorLink::dismiss() const {
  if (link_->rank() == 0) link_->send(kDismissed, link_->size() - 1);
}

struct EvaluatorLink::Server {
  explicit Server(const EvaluationSetup& setup) : evaluator(setup) {
    Index largest = 0;
    for (const Model& model : setup.models)
      largest = std::max(largest, weights.emplace_back(model).model().layout().size());
    flat = {"weights on the wire", largest};
  }

  Evaluator evaluator;
  std::vector<Weights> weights;  ///< Each team's.
  DeviceBuffer<float> flat;
};

std::function<void()> EvaluatorLink::make_server() const {
  return [this, server = std::make_shared<Server>(setup_)] { serve(*server); };
}

void EvaluatorLink::serve(Server& server) const {
  const Group& evaluators = evaluators_.value();
  std::vector<const Weights*> weights;
  weights.reserve(server.weights.size());
  for (const Weights& of_team : server.weights) weights.push_back(&of_team);
  for (bool is_first = true;; is_first = false) {
    Command command{};
    if (link_) link_->receive(command, 0);
    evaluators.during("wait for weights to evaluate").broadcast(command, 0);
    if (command == kDismissed) return;
    for (int team = 0; team < topology_.teams(); ++team) {
      const auto take = [&](auto buffer) {
        if (link_) link_->receive(buffer, topology_.leader_of(team));
        evaluators.broadcast(buffer, 0);
      };
      take(server.flat.first(setup_.models[team].layout().size()));
      weights[team]->assign(server.flat);
      for (const TypedBuffer& frozen : weights[team]->frozen()) {
        if (is_first && !frozen.empty()) take(frozen.buffer());
      }
    }
    std::vector<double> metrics(2 * setup_.columns());
    server.evaluator.test(weights, evaluators, nullptr, std::span(metrics).first(setup_.columns()));
    server.evaluator.validate(weights, evaluators, std::span(metrics).last(setup_.columns()));
    if (link_) link_->broadcast(metrics, link_->rank());
  }
}

}  // namespace codistill
