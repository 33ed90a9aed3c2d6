#pragma once

#include "codistill/compute/backends/tiles.hpp"
#include "codistill/compute/detail/attention_dropout.hpp"

// What the CPU's attention kernels share. They take a block of queries at a time, as the lanes of two
// vectors.
namespace codistill::detail {

constexpr Index kQueries = 2 * kLanes;

template <class Body>
KOKKOS_FORCEINLINE_FUNCTION void for_each_query(const Body& body) {
#pragma omp simd
  for (Index i = 0; i < kQueries; ++i) body(i);
}

/// Fills kept_t[key, query] with the factor of each weight, and returns it. Without dropout it returns null.
__attribute__((flatten)) inline const float* draw_dropout(const AttentionDropout dropout, Index head,
                                                          Range queries, float* kept_t) {
  if (!dropout.is_on()) return nullptr;
  for (Index quad = 0; 4 * quad < queries.end(); ++quad) {
    float* kept = kept_t + 4 * quad * kQueries;
    for_each_query([&](Index i) {
      const auto drawn = dropout.words(head, queries.first + i, quad);
      kept[i] = dropout.factor(drawn.v[0]);
      kept[kQueries + i] = dropout.factor(drawn.v[1]);
      kept[2 * kQueries + i] = dropout.factor(drawn.v[2]);
      kept[3 * kQueries + i] = dropout.factor(drawn.v[3]);
    });
  }
  return kept_t;
}

/// The keys that any of these queries sees, from an even one on.
inline Range keys_of_block(const Attention& p, Range queries) {
  const Index first = p.first_key(queries.first) / 2 * 2;
  return {first, queries.end() - first};
}

/// In scores_t[key, query], hides the keys that lie before a query's window.
inline void hide_beyond_window(const Attention& p, Range queries, float* scores_t) {
  for (Index i = 0, first = keys_of_block(p, queries).first; i < queries.count && p.window > 0; ++i) {
    for (Index key = first; key < p.first_key(queries.first + i); ++key)
      scores_t[key * kQueries + i] = -INFINITY;
  }
}

/// Points each pointer at its own part of the scratch, of so many floats.
inline void carve(std::vector<Lanes>& scratch, std::initializer_list<std::pair<float**, Index>> parts) {
  Index floats = 0;
  for (const auto& [start, count] : parts) floats += in_whole_vectors(count);
  for (float* next = scratch_in(scratch, floats); const auto& [start, count] : parts)
    *start = std::exchange(next, next + in_whole_vectors(count));
}

}  // namespace codistill::detail
