#pragma once

#include "codistill/core/kokkos.hpp"

// The one order in which grains are added: (0 + 1) + (2 + 3), and so on, less those that are missing at the
// end. Any aligned run of 2^n grains is one term of it, and so can be summed on a rank of its own.
namespace codistill::detail {

/// Enough for the most grains that a batch can have.
constexpr int kPairwiseLevels = 13;

/// What becomes of a grain's sum. Level n holds the sum of 2^n grains that still waits for its partner.
struct PairwiseStep {
  unsigned added_levels;  ///< As bits. The lowest is added first.
  int kept_at;            ///< After the last grain, this level has the total.
};

KOKKOS_INLINE_FUNCTION PairwiseStep pairwise_step(Index grain, Index grains) {
  const auto waiting = static_cast<unsigned>(grain);
  int level = 0;
  while ((waiting >> level & 1) != 0) ++level;
  return grain == grains - 1 ? PairwiseStep{waiting, 0} : PairwiseStep{(1U << level) - 1, level};
}

/// totals[c] = the sum of all grains, for c < count <= Width. add_grain(grain, sums) adds one to zeros.
template <Index Width, class AddGrain>
KOKKOS_FORCEINLINE_FUNCTION void sum_pairwise(Index grains, Index count, float* totals,
                                              const AddGrain& add_grain) {
  float kept[kPairwiseLevels][Width];
  for (Index grain = 0; grain < grains; ++grain) {
    float sums[Width] = {};
    add_grain(grain, sums);
    const PairwiseStep step = pairwise_step(grain, grains);
    for (int level = 0; step.added_levels >> level != 0; ++level) {
      if ((step.added_levels >> level & 1) == 0) continue;
      for (Index c = 0; c < count; ++c) sums[c] += kept[level][c];
    }
    float* to = grain == grains - 1 ? totals : kept[step.kept_at];
    for (Index c = 0; c < count; ++c) to[c] = sums[c];
  }
}

}  // namespace codistill::detail
