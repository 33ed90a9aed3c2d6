#include "codistill/teams/outer_optimizer.hpp"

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

}  // namespace codistill
