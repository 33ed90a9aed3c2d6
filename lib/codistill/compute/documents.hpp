#pragma once

#include <cstdint>

#include "codistill/core/tensor.hpp"

namespace codistill {

/// Where a generator keeps the keys and values of the tokens that a model has seen.
struct KeyValueCache {
  TypedSpan values;  ///< [attention layers, slots, what a layer keeps of a full sample]
  Index slots = 0;
  const std::int32_t* slot_of_document = nullptr;  ///< [documents], on the device.
};

/// Samples of unequal length that are packed without padding. A tensor [samples, length, ...] of such a batch
/// is [tokens, ...]. Each document sees only itself.
struct Documents {
  /// Without any, all samples have their full length.
  constexpr bool are_packed() const { return starts != nullptr; }

  // These read device memory, so only kernels may call them.

  constexpr Range tokens_of(Index document) const {
    return {starts[document], starts[document + 1] - starts[document]};
  }
  constexpr Index document_of(Index token) const {
    Index low = 0;
    for (Index high = count; high - low > 1;)
      (starts[(low + high) / 2] <= token ? low : high) = (low + high) / 2;
    return low;
  }
  /// `length` is that of a full sample.
  constexpr Index position_of(Index token, Index length) const {
    if (!are_packed()) return token % length;
    return positions != nullptr ? positions[token] : token - starts[document_of(token)];
  }

  Index count = 0, tokens = 0;
  const std::int32_t* starts = nullptr;  ///< [count + 1]: where each begins, and the end of the last.
  Index first_token = 0;                 ///< Its index in the team's batch, for dropout.
  /// [count], only in decoding: each document is one token at this position, and the cache has those before.
  const std::int32_t* positions = nullptr;
};

}  // namespace codistill
