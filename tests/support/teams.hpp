#pragma once

#include "codistill/comm/topology.hpp"
#include "codistill/nn/network.hpp"
#include "codistill/nn/ops.hpp"
#include "support/networks.hpp"
#include "support/ranks.hpp"

namespace codistill::testing {

/// The job's ranks as teams, whose models differ: team t has 4 + 3t hidden units.
struct UnlikeTeams {
  static constexpr Index kInputs = 6;
  static constexpr Index kOutputs = 3;

  /// Four ranks make two teams. Otherwise each rank is one.
  UnlikeTeams()
      : count(job().size() == 4 ? 2 : job().size()),
        groups(job(), Topology(job().size(), count), {.model_groups = false}) {
    for (int team = 0; team < count; ++team) {
      const auto forward = [&](const Value& x) {
        return linear("out", activation(linear("in", x, 4 + 3 * team), Activation::tanh), kOutputs);
      };
      models.emplace_back(Graph({kInputs}, forward), groups.team.size());
    }
  }

  /// Any rank can make any team's.
  OwnWeights weights(int team, Index step = 0) const {
    return {models[team], static_cast<std::uint64_t>(100 * step + team)};
  }

  std::vector<float> outputs(int team, const Batch& batch, Index step = 0) const {
    return inferred(weights(team, step), batch);
  }

  int count;
  TeamGroups groups;
  std::vector<Model> models;
};

}  // namespace codistill::testing
