#pragma once

#include <memory>

#include "codistill/train/scoring/referee.hpp"

namespace codistill {

/// The line between the training ranks and the evaluators. Masters send a copy of their weights to the first
/// evaluator, which shares them with the others and announces the scores.
class EvaluatorLink {
 public:
  /// Every rank of the job makes one, if there are evaluators.
  EvaluatorLink(const Context& context, const TrainingData& data);

  /// For a training rank.
  std::unique_ptr<Referee> make_referee(Index weight_count) const;
  /// For a training rank, however its training ended.
  void dismiss() const;

  /// An evaluator's whole work: scores what comes until it is dismissed.
  void serve(const Plan& plan) const;

 private:
  const Context& context_;
  const TrainingData& data_;
  std::optional<Group> line_;  ///< The training ranks, then the first evaluator.
  std::optional<Group> evaluators_;
};

}  // namespace codistill
