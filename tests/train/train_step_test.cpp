#include "codistill/train/train_step.hpp"
#include "support/teams.hpp"
#include "support/values.hpp"

namespace codistill {
namespace {

using testing::UnlikeTeams;

/// Resets the weights after each update, through this rank's slices alone.
class ResettingPeers final : public Peers {
 public:
  ResettingPeers(const ParameterLayout& layout, int rank, DeviceBuffer<float> wanted)
      : slices_(layout.slices_of(rank)), wanted_(std::move(wanted)) {}

  bool after_update(Index /*step*/, Floats weights) override {
    for (const ParameterLayout::Slice& slice : slices_)
      copy(wanted_.subspan(slice.range), weights.subspan(slice.range));
    return true;
  }

 private:
  std::vector<ParameterLayout::Slice> slices_;
  DeviceBuffer<float> wanted_;
};

TEST(TrainStep, WhatPeersDoToEachRanksShardReachesTheWholeTeam) {
  const UnlikeTeams teams;
  const Group& team = teams.groups.team;
  const Model& model = teams.models[teams.groups.index];
  HostRows rows({.width = UnlikeTeams::kInputs, .label_width = UnlikeTeams::kOutputs}, {TaskKind::regress},
                8);
  rows.allocate();
  const LoadedSet set{.rows = 8, .in_memory = Dataset(rows, {}, DataDevice::device)};
  const BatchPartition partition({}, team.size(), 8);
  for (const bool may_share_memory : {false, true}) {
    DataLoader loader(set, RowSelection(8), 8, 8);
    ResettingPeers peers(model.layout(), team.rank(), teams.weights(teams.groups.index, 9).flat);
    StepTransfers transfers;
    TrainStep step(model, team, partition, peers, transfers,
                   {{TaskLoss::mse}, {}, {0.1, Decay::constant, 0, 1}, 1, may_share_memory});
    step.run(0, loader);
    step.finish();
    EXPECT_EQ(to_host(step.weights().master()), to_host(teams.weights(teams.groups.index, 9).flat));
  }
}

}  // namespace
}  // namespace codistill
