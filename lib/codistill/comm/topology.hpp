#pragma once

#include <optional>
#include <string>
#include <vector>

#include "codistill/comm/job.hpp"

namespace codistill {

struct Role {
  enum Kind { chief, worker, evaluator };
  Kind kind;
  int index;  ///< Among the ranks of this kind.

  bool operator==(const Role&) const = default;
};

/// Who does what. Rank 0 (`Role::chief`) and the workers train, in teams of consecutive ranks; the last
/// ranks may be evaluators.
class Topology {
 public:
  /// Throws an Error that says what would fit, if the training ranks do not divide into the teams.
  Topology(int ranks, int teams, int evaluators = 0);

  int teams() const { return teams_; }
  int team_size() const { return team_size_; }
  int training_ranks() const { return teams_ * team_size_; }
  int evaluators() const { return evaluators_; }

  Role role_of(int rank) const;
  int team_of(int rank) const { return rank / team_size_; }
  /// The team's first rank.
  int leader_of(int team) const { return team * team_size_; }
  /// "team 1" or "evaluator 0".
  std::string describe(int rank) const;

  std::vector<int> team(int team) const;
  /// The team's leader, then every rank of the other teams.
  std::vector<int> model_group(int team) const;
  /// The ranks that have this rank within their team.
  std::vector<int> partners(int team_rank) const;

 private:
  int teams_;
  int team_size_;
  int evaluators_;
};

/// On GPUs each group for bulk traffic costs an NCCL communicator, so a caller can say what it does not need.
struct TeamGroupOptions {
  bool model_groups = true;
  Traffic partners = Traffic::bulk;
};

/// The groups of one training rank. All training ranks make theirs at the same time.
struct TeamGroups {
  TeamGroups(Job& job, const Topology& topology, TeamGroupOptions options = {});

  int index;  ///< Of this rank's team.
  Group training;
  Group team;      ///< Carries gradients.
  Group partners;  ///< Carries logits.
  /// Carry each team's weights. A rank is in that of its own team only if it is the leader.
  std::vector<std::optional<Group>> model_groups;
};

}  // namespace codistill
