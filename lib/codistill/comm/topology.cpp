#include "codistill/comm/topology.hpp"

#include <algorithm>

#include "codistill/core/text.hpp"

namespace codistill {

Topology::Topology(int ranks, int teams, int evaluators)
    : teams_(teams), team_size_(teams > 0 ? (ranks - evaluators) / teams : 0), evaluators_(evaluators) {
  if (teams < 1 || evaluators < 0) throw std::invalid_argument("a job needs a team, and no negative counts");
  if (team_size_ > 0 && training_ranks() + evaluators == ranks) return;
  const Index fewer = Index{std::max(1, team_size_)} * teams + evaluators;
  const std::string aside = evaluators > 0 ? fmt::format(", less {},", counted(evaluators, "evaluator")) : "";
  throw bad_input(
      "{}{} cannot form {} of equal size. Start {} or {} ranks (mpirun -n {}), or change --teams{}.",
      counted(ranks, "rank"), aside, counted(teams, "team"), fewer, fewer + teams, fewer,
      evaluators > 0 ? " or --evaluators" : "");
}

Role Topology::role_of(int rank) const {
  if (rank == 0) return {Role::chief, 0};
  return rank < training_ranks() ? Role{Role::worker, rank - 1}
                                 : Role{Role::evaluator, rank - training_ranks()};
}

std::string Topology::describe(int rank) const {
  const Role role = role_of(rank);
  return role.kind == Role::evaluator ? fmt::format("evaluator {}", role.index)
                                      : fmt::format("team {}", team_of(rank));
}

std::vector<int> Topology::team(int team) const { return rank_range(leader_of(team), team_size_); }

std::vector<int> Topology::model_group(int team) const {
  std::vector<int> ranks{leader_of(team)};
  for (int rank = 0; rank < training_ranks(); ++rank) {
    if (team_of(rank) != team) ranks.push_back(rank);
  }
  return ranks;
}

std::vector<int> Topology::partners(int team_rank) const {
  std::vector<int> ranks(teams_);
  for (int team = 0; team < teams_; ++team) ranks[team] = leader_of(team) + team_rank;
  return ranks;
}

TeamGroups::TeamGroups(Job& job, const Topology& topology, TeamGroupOptions options)
    : index(topology.team_of(job.rank())),
      training(job.make_group("training", rank_range(0, topology.training_ranks()), Traffic::light)),
      team(job.make_group("team", topology.team(index))),
      partners(job.make_group("partners", topology.partners(team.rank()), options.partners)),
      model_groups(topology.teams()) {
  if (!options.model_groups) return;
  for (int owner = 0; owner < topology.teams(); ++owner) {
    if (owner != index || team.rank() == 0) {
      model_groups[owner] = job.make_group("model", topology.model_group(owner));
    }
  }
}

}  // namespace codistill
