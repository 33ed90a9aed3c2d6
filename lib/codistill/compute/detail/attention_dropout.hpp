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
    return is_on() ? drawn_factor(head, query, key) : 1;
  }
  /// Without a branch or an index, so that in an unrolled loop four keys share one draw.
  KOKKOS_FORCEINLINE_FUNCTION float drawn_factor(Index head, Index query, Index key) const {
    const auto drawn = words(head, query, key >> 2);
    const bool is_odd = (key & 1) != 0;
    return factor((key & 2) != 0 ? (is_odd ? drawn.v[3] : drawn.v[2]) : (is_odd ? drawn.v[1] : drawn.v[0]));
  }
  /// body(kept), where kept(key) is that key's factor.
  template <class Body>
  KOKKOS_FORCEINLINE_FUNCTION void with_factors(Index head, Index query, const Body& body) const {
    if (!is_on()) return body([](Index) { return 1.0F; });
    body([&](Index key) { return drawn_factor(head, query, key); });
  }

 private:
  DropoutKey key_;
  int stream_;
  Index first_head_, length_;
  float probability_, kept_;
};

}  // namespace codistill::detail
