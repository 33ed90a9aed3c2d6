#pragma once

#include "codistill/compute/attention.hpp"
#include "codistill/compute/documents.hpp"

// Attention in generation. Here `cache.values` are those of one layer, and a slot holds p.length tokens.
namespace codistill {

/// The values in a slot.
constexpr Index cache_size(const Attention& p) { return 2 * p.kv_heads * p.head_size * p.length; }

/// Writes the keys and values of p.qkv to their documents' slots.
void append_to_cache(const Attention& p, const Documents& documents, const KeyValueCache& cache);

/// For documents of one token each, which has been appended.
void attend_to_cache(const Attention& p, const Documents& documents, const KeyValueCache& cache);
/// In floats.
constexpr Index cached_attention_workspace(const Attention& p) {
  return p.batch * p.heads * (p.length + p.head_size);
}

}  // namespace codistill
