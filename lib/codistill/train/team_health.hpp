#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "codistill/core/index.hpp"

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

}  // namespace codistill
