#pragma once

#include "codistill/core/pinned_buffer.hpp"
#include "codistill/teams/peers.hpp"

namespace codistill {

/// The weights that teams merge, and the rule that moves them: the mean, or SGD with Nesterov momentum as in
/// Douillard et al., "DiLoCo" (2023). It holds one rank's shard, with the running statistics at its end. No
/// step touches that, so it lives on the host.
class OuterOptimizer {
 public:
  OuterOptimizer(const ExchangeOptions& options, Index trained_size, Index shard_size);

  /// Takes the teams' mean outer gradient for the elements from `first` on.
  void update(Index first, std::span<const float> gradient) const;

  const PinnedBuffer<float>& merged() const { return merged_; }
  /// Empty unless the rule is DiLoCo's. Running statistics are always averaged, and have none.
  const PinnedBuffer<float>& momentum() const { return momentum_; }

 private:
  float lr_, beta_;
  PinnedBuffer<float> merged_, momentum_;
};

/// Takes each team's squared norm. An update is bad if it is not finite, or over 100 times the others'
/// median.
std::optional<BadUpdates> find_bad_updates(std::span<const double> squared_norms, Index step);

}  // namespace codistill
