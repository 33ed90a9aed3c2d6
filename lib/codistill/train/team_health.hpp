#pragma once

#include "codistill/comm/topology.hpp"
#include "codistill/train/train_step.hpp"

namespace codistill {

/// Looks for ranks of a team that are slow, or whose weights differ from the others'.
class TeamHealth {
 public:
  explicit TeamHealth(const TeamGroups& groups) : groups_(groups), paces_(groups.team.size()) {}

  /// Takes each rank's work in the same steps. The team leader warns, once, of a rank that stays much slower
  /// than the rest. A single slow window is ignored, since a node may be busy for a moment.
  void watch_for_stragglers(const std::vector<RankWork>& ranks);

  /// Collective over the team.
  std::optional<Error> compare_replicas(const Weights& weights, Index step);
  double comparing_seconds() const { return comparing_seconds_; }

 private:
  struct Pace {
    double seconds = 0;  ///< Of computing, in the current window.
    int slow_windows = 0;
    bool was_named = false;
  };

  const TeamGroups& groups_;
  std::vector<Pace> paces_;
  DeviceBuffer<std::uint64_t> checksum_{"checksums of the weights", 4};
  double comparing_seconds_ = 0;
};

}  // namespace codistill
