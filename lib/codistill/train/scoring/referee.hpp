#pragma once

#include <memory>
#include <optional>

#include "codistill/train/scoring/scorer.hpp"

namespace codistill {

/// Gets all teams' weights scored, here or by the evaluators. Every training rank makes the same submissions,
/// and takes each result before it submits again.
class Referee {
 public:
  virtual ~Referee() = default;

  virtual void submit(ConstFloats team_weights) = 0;
  /// Without `wait`, nothing while the scoring is still going on.
  virtual std::optional<Scores> result(bool wait) = 0;
};

std::unique_ptr<Referee> make_inline_referee(const Context& context, const TrainingData& data,
                                             const TeamGroups& groups, Model& model);

}  // namespace codistill
