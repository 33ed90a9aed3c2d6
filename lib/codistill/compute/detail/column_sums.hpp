#pragma once

#include <bit>

#include "codistill/compute/detail/strips.hpp"
#include "codistill/compute/scratch.hpp"

// One or two sums down each column of matrices [blocks, rows, width]. Their order depends on that shape
// alone.
namespace codistill::detail {

/// `to` may be null.
KOKKOS_FORCEINLINE_FUNCTION void store_sum(float* to, Index c, double sum, bool accumulate) {
  if (to != nullptr) to[c] = accumulate ? to[c] + static_cast<float>(sum) : static_cast<float>(sum);
}

/// On a CPU, one thread goes down a strip of columns.
template <class Sum, int Count, class Terms, class Store>
struct ColumnStripKernel {
  static constexpr Index kStrip = 256;

  __attribute__((flatten)) void operator()(Index item) const {
    const ColumnStripKernel local = *this;
    const Index strips = divide_up(shape.width, kStrip), block = item / strips;
    const Range columns = Range{0, shape.width}.block(item % strips, kStrip);
    Sum sums[Count][kStrip] = {};
    local.terms(Strip{block, shape.width, block * shape.rows, (block + 1) * shape.rows, 1, columns.first,
                      columns.count},
                sums[0], sums[Count - 1]);
    for (Index c = 0; c < columns.count; ++c)
      local.store(block, columns.first + c, sums[0][c], sums[Count - 1][c]);
  }

  Terms terms;
  Store store;
  ColumnShape shape;
};

/// How a GPU's thread teams share the matrices: each takes some rows of some columns.
struct ColumnTiles {
  static constexpr int kThreads = 256;

  explicit ColumnTiles(ColumnShape of) : shape(of) {
    // kTeams fills a large GPU. It is the same for all, so that they give the same bits.
    constexpr Index kTeams = 1024, kMostLanes = 32, kLeastRows = 4;
    const auto ceil = [](Index value) { return static_cast<Index>(std::bit_ceil<std::uint64_t>(value)); };
    packs = static_cast<int>(std::min(ceil(divide_up(shape.width, kPack)),
                                      kThreads / std::min(kMostLanes, ceil(shape.rows / kLeastRows))));
    lanes = kThreads / packs;
    across = divide_up(shape.width, packs * kPack);
    down = std::max<Index>(1, std::min(kTeams / (shape.blocks * across), shape.rows / (lanes * kLeastRows)));
  }

  ColumnShape shape;
  int packs, lanes;    ///< A team's threads are [lanes, packs]. Neighbouring lanes take neighbouring rows.
  Index across, down;  ///< The tiles of a block.
};

/// The first stage sums a tile. Unless that has all rows, it writes partial sums [blocks, down, Count,
/// width].
template <class Sum, int Count, class Terms, class Store>
struct ColumnTileKernel : ColumnTiles {
  static constexpr int kSharedBytes = Count * kThreads * kPack * sizeof(Sum);

  KOKKOS_FORCEINLINE_FUNCTION void operator()(const ThreadTeam& team) const {
    auto* shared =
        static_cast<Sum*>(team.team_shmem().get_shmem(std::size_t{kSharedBytes}));  // [Count, lanes, columns]
    const int columns = packs * static_cast<int>(kPack);
    const Index tile = team.league_rank() / across, block = tile / down;
    const Index first_column = team.league_rank() % across * columns;
    const Range rows = Range{block * shape.rows, shape.rows}.share(tile % down, down);
    for (int thread = team.team_rank(); thread < kThreads; thread += team.team_size()) {
      const Index column = first_column + thread % packs * kPack,
                  count = at_most(kPack, shape.width - column);
      Sum sums[Count][kPack] = {};
      if (count > 0)
        terms(Strip{block, shape.width, rows.first + thread / packs, rows.end(), lanes, column, count},
              sums[0], sums[Count - 1]);
      CODISTILL_UNROLL
      for (int i = 0; i < Count * kPack; ++i)
        shared[(i / kPack * kThreads + thread) * kPack + i % kPack] = sums[i / kPack][i % kPack];
    }
    team.team_barrier();
    for (int c = team.team_rank(); c < columns && first_column + c < shape.width; c += team.team_size()) {
      double totals[Count] = {};
      for (int lane = 0; lane < lanes; ++lane) {
        for (int i = 0; i < Count; ++i) totals[i] += shared[(i * lanes + lane) * columns + c];
      }
      if (down == 1) store(block, first_column + c, totals[0], totals[Count - 1]);
      for (int i = 0; i < Count && down > 1; ++i)
        partial[(tile * Count + i) * shape.width + first_column + c] = totals[i];
    }
  }

  Terms terms;
  Store store;
  double* partial;
};

/// The second stage adds up the partial sums of a few columns.
template <int Count, class Store>
struct ColumnTotalKernel : ColumnTiles {
  static constexpr int kColumns = 4, kLanes = kThreads / kColumns;
  static constexpr int kSharedBytes = Count * kThreads * sizeof(double);

  KOKKOS_FORCEINLINE_FUNCTION void operator()(const ThreadTeam& team) const {
    auto* shared = static_cast<double*>(
        team.team_shmem().get_shmem(std::size_t{kSharedBytes}));  // [lanes, columns, Count]
    const Index teams = divide_up(shape.width, kColumns), block = team.league_rank() / teams;
    const Index first_column = team.league_rank() % teams * kColumns;
    for (int thread = team.team_rank(); thread < kThreads; thread += team.team_size()) {
      const Index column = first_column + thread % kColumns;
      double totals[Count] = {};
      for (Index tile = column < shape.width ? thread / kColumns : down; tile < down; tile += kLanes) {
        for (int i = 0; i < Count; ++i)
          totals[i] += partial[((block * down + tile) * Count + i) * shape.width + column];
      }
      for (int i = 0; i < Count; ++i) shared[thread * Count + i] = totals[i];
    }
    team.team_barrier();
    for (int half = kThreads * Count / 2; half >= kColumns * Count; half /= 2) {
      for (int i = team.team_rank(); i < half; i += team.team_size()) shared[i] += shared[i + half];
      team.team_barrier();
    }
    for (int c = team.team_rank(); c < kColumns && first_column + c < shape.width; c += team.team_size())
      store(block, first_column + c, shared[c * Count], shared[c * Count + Count - 1]);
  }

  Store store;
  const double* partial;
};

/// terms(strip, first, second) adds a Strip's terms to the sums first[i] and second[i] of its columns. Then
/// store(block, column, first, second) gets the totals. With a Count of 1, the two sums are the same.
template <class Sum, int Count, class Terms, class Store>
void sum_each_column(const char* label, ColumnShape shape, const Terms& terms, const Store& store) {
  if (shape.blocks * shape.width == 0) return;
  if constexpr (kDeviceIsHost) {
    using Kernel = ColumnStripKernel<Sum, Count, Terms, Store>;
    launch(label, shape.blocks * divide_up(shape.width, Kernel::kStrip), Kernel{terms, store, shape});
  } else {
    using First = ColumnTileKernel<Sum, Count, Terms, Store>;
    using Second = ColumnTotalKernel<Count, Store>;
    const ColumnTiles tiles(shape);
    double* partial =
        tiles.down > 1 ? scratch<double>(shape.blocks * tiles.down * Count * shape.width) : nullptr;
    launch_teams(label, shape.blocks * tiles.down * tiles.across, First::kThreads, First::kSharedBytes,
                 First{tiles, terms, store, partial});
    if (tiles.down == 1) return;
    launch_teams("add up partial sums", shape.blocks * divide_up(shape.width, Second::kColumns),
                 Second::kThreads, Second::kSharedBytes, Second{tiles, store, partial});
  }
}

}  // namespace codistill::detail
