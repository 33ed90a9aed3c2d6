#pragma once

#include "codistill/compute/attention.hpp"
#include "codistill/core/kokkos.hpp"
#include "codistill/core/random.hpp"

namespace codistill::detail {

/// Draws which attention weights are dropped, by the sample's index in the team's batch.
class AttentionDropout {
 public:
  explicit AttentionDropout(const Attention& p)
      : key_(p.key),
        stream_(p.dropout_stream),
        first_head_(p.key.first_row * p.heads),
        length_(p.length),
        probability_(p.dropout),
        kept_(1 / (1 - p.dropout)) {}

  KOKKOS_FORCEINLINE_FUNCTION bool is_on() const { return probability_ > 0; }

  /// A word for each of the keys from 4 · `quad` on. `head` counts through the batch.
  KOKKOS_FORCEINLINE_FUNCTION auto words(Index head, Index query, Index quad) const {
    return random_words(key_.seed, Draw::dropout, stream_, static_cast<std::uint32_t>(key_.step),
                        ((first_head_ + head) * length_ + query) * length_ + quad);
  }
  KOKKOS_FORCEINLINE_FUNCTION float factor(std::uint32_t word) const {
    return unit_interval(word) < probability_ ? 0 : kept_;
  }
  KOKKOS_FORCEINLINE_FUNCTION float factor(Index head, Index query, Index key) const {
    return is_on() ? factor(words(head, query, key / 4).v[key % 4]) : 1;
  }

 private:
  DropoutKey key_;
  int stream_;
  Index first_head_, length_;
  float probability_, kept_;
};

}  // namespace codistill::detail
