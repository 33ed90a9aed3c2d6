#pragma once

#include "codistill/infer/evaluator.hpp"

namespace codistill {

/// Gets all teams' weights evaluated, by the training ranks or by the evaluator ranks. Every training rank
/// makes the same submissions, and takes each result before it submits again.
class EvaluationService {
 public:
  virtual ~EvaluationService() = default;

  /// The weights may change as soon as it returns.
  virtual void submit(const Weights& team_weights) = 0;
  /// Without `wait`, nothing while the evaluation is still going on.
  virtual std::optional<Evaluation> result(bool wait) = 0;
};

/// The ensemble's metrics need all teams' predictions on one rank. Teams send each other either those, or
/// their weights, whichever are fewer values. Validation rows never leave their team, so there the weights
/// travel.
bool evaluation_sends_weights(const EvaluationSetup& setup);

/// The training ranks evaluate before they train on.
std::unique_ptr<EvaluationService> make_inline_evaluation(const EvaluationSetup& setup,
                                                          const TeamGroups& groups);

/// The link between the training ranks and those of --evaluators. Team leaders send a copy of their weights
/// to the first evaluator, which shares them with the others and broadcasts the metrics.
class EvaluatorLink {
 public:
  /// Every rank of the job makes one, if there are evaluators.
  EvaluatorLink(Job& job, const Topology& topology, const EvaluationSetup& setup);

  /// For a training rank.
  std::unique_ptr<EvaluationService> make_service() const;
  /// For a training rank, however its training ended.
  void dismiss() const;

  /// For an evaluator. It allocates now, and returns the rank's whole work: evaluating what comes until it is
  /// dismissed.
  std::function<void()> make_server() const;

 private:
  struct Server;

  void serve(Server& server) const;

  const Topology& topology_;
  EvaluationSetup setup_;
  std::optional<Group> link_;  ///< The training ranks, then the first evaluator.
  std::optional<Group> evaluators_;
};

}  // namespace codistill
