#include "codistill/teams/outer_optimizer.hpp"

#include <cmath>

namespace codistill {

OuterOptimizer::OuterOptimizer(const ExchangeOptions& options, Index trained_size, Index shard_size)
    : lr_(static_cast<float>(options.outer_lr)),
      beta_(static_cast<float>(options.outer_momentum)),
      merged_(shard_size),
      momentum_(options.sync == Sync::diloco ? trained_size : 0) {}

void OuterOptimizer::update(Index first, std::span<const float> gradient) const {
  const Index with_momentum = std::clamp<Index>(momentum_.size() - first, 0, std::ssize(gradient));
  float* weight = merged_.data() + first;
  for (Index i = 0; i < with_momentum; ++i) {
    float& velocity = momentum_.data()[first + i];
    velocity = gradient[i] + beta_ * velocity;
    weight[i] -= lr_ * (gradient[i] + beta_ * velocity);
  }
  for (Index i = with_momentum; i < std::ssize(gradient); ++i) weight[i] -= gradient[i];
}

std::optional<BadUpdates> find_bad_updates(std::span<const double> squared_norms, Index step) {
  constexpr double kLargestExcess = 100;
  BadUpdates bad{step, {}, 0};
  for (int team = 0; team < std::ssize(squared_norms); ++team) {
    std::vector<double> others;
    for (int other = 0; other < std::ssize(squared_norms); ++other) {
      if (other != team && std::isfinite(squared_norms[other]))
        others.push_back(std::sqrt(squared_norms[other]));
    }
    std::ranges::sort(others);
    const double median =
        others.empty() ? 0 : (others[(others.size() - 1) / 2] + others[others.size() / 2]) / 2;
    // Teams that stand still, with a rate of 0, are no measure for one that moves.
    const double excess = !std::isfinite(squared_norms[team]) ? INFINITY
                          : median > 0                        ? std::sqrt(squared_norms[team]) / median
                                                              : 0;
    if (excess <= kLargestExcess) continue;
    bad.teams.insert(excess > bad.excess ? bad.teams.begin() : bad.teams.end(), team);
    bad.excess = std::max(bad.excess, excess);
  }
  return bad.teams.empty() ? std::nullopt : std::optional(bad);
}

}  // namespace codistill
