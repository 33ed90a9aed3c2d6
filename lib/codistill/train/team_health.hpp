#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "codistill/comm/topology.hpp"
#include "codistill/train/step/learner.hpp"

// Judgements on the ranks of one team. Ranks are numbered by their place in it.
namespace codistill {

/// The ranks whose hash is not the majority's, or all of them where they differ and there is no majority.
std::vector<int> odd_replicas(const std::vector<std::uint64_t>& hashes);

/// Finds a rank that is always much slower than the rest. Once is nothing: a node may be busy for a moment.
class StragglerWatch {
 public:
  struct Straggler {
    int rank;
    double slowdown;
  };

  /// Takes each rank's computing time for the same steps. Names a rank at most once.
  std::optional<Straggler> add(const std::vector<double>& seconds);

 private:
  std::vector<double> window_;
  std::vector<int> slow_windows_;
  std::vector<bool> named_;
};

/// Puts both judgements into words.
class TeamHealth {
 public:
  explicit TeamHealth(const TeamGroups& groups) : groups_(groups) {}

  /// Takes each rank's work in the same steps. The master warns of a straggler.
  void watch_pace(const std::vector<RankWork>& ranks);

  /// Collective over the team.
  std::optional<Error> compare_replicas(ConstFloats weights, Index step);
  double comparing_seconds() const { return comparing_seconds_; }

 private:
  const TeamGroups& groups_;
  StragglerWatch stragglers_;
  DeviceBuffer<std::uint64_t> checksum_{"checksum of the weights", 1};
  double comparing_seconds_ = 0;
};

}  // namespace codistill
