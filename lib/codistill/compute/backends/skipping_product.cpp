#include <array>
#include <bit>
#include <numeric>
#include <vector>

#include "codistill/compute/backends/lanes.hpp"
#include "codistill/compute/detail/loops.hpp"
#include "codistill/compute/detail/pairwise.hpp"
#include "codistill/compute/matmul.hpp"
#include "codistill/core/device.hpp"

// A CPU's product for two cases that no vendor's library serves. Behind a ReLU, and in many data sets, most
// of the left operand is 0, and skipping that saves most of the work. And each element is summed in the order
// of the depth, so its bits depend neither on the threads nor on the rows beside it.
//
// A tile of the right operand is copied to the first-level cache. Each row of the result then adds up, in
// registers, those of the tile's rows whose factor is not 0.
namespace codistill::detail {
namespace {

// A tile takes 24 kB, and a row of it enough registers to hide the latency of an addition.
constexpr Index kTileVectors = kLanes == 16 ? 8 : 12;
constexpr Index kTileDepth = kLanes == 16 ? 48 : 64;
// The sums of so many rows wait for the next tile in the second-level cache.
constexpr Index kPanelRows = 512;
// Fewer do not repay the copying of a tile.
constexpr Index kFewestRows = 32;
constexpr Index kLineFloats = 16;

/// A stretch of the depth, within one grain.
struct Stretch {
  Range depth;
  bool starts_grain;
  PairwiseStep afterwards;
};

struct LeftOperand {
  const float* values;
  Index stride;
  const std::uint64_t* nonzero;  ///< For each stretch, the bits of each row.
};

/// What one tile does to the rows of a panel. All sums but `out` are dense, a tile's width for each row.
struct TileWork {
  Index rows;
  LeftOperand left;
  const float* tile;
  const float* sums_so_far;  ///< Null at the start of a grain.
  std::array<const float*, kPairwiseLevels> earlier_grains;
  int earlier_count;
  float* out;
  Index out_stride;
};

template <Index Vectors>
void apply_tile(const TileWork& given) {
  constexpr Index kWidth = Vectors * kLanes;
  constexpr Index kRowsAhead = 3;
  const TileWork work = given;
  for (Index row = 0; row < work.rows; ++row) {
    const float* factors = work.left.values + row * work.left.stride;
    float* out = work.out + row * work.out_stride;
    for (Index i = 0; i < kTileDepth; i += kLineFloats) {
      __builtin_prefetch(factors + kRowsAhead * work.left.stride + i);
    }
    std::array<Lanes, Vectors> sums;
#pragma GCC unroll 12
    for (Index v = 0; v < Vectors; ++v) {
      sums[v] = work.sums_so_far ? load_lanes(work.sums_so_far + row * kWidth + v * kLanes) : Lanes{};
    }
    for (std::uint64_t bits = work.left.nonzero[row]; bits != 0; bits &= bits - 1) {
      const Index k = std::countr_zero(bits);
      const float* values = work.tile + k * kWidth;
      asm("" : "+r"(values));  // Keeps the index out of each load, which is a little faster.
#pragma GCC unroll 12
      for (Index v = 0; v < Vectors; ++v) {
        sums[v] = multiply_add(factors[k], load_lanes(values + v * kLanes), sums[v]);
      }
    }
    for (int i = 0; i < work.earlier_count; ++i) {
#pragma GCC unroll 12
      for (Index v = 0; v < Vectors; ++v)
        sums[v] += load_lanes(work.earlier_grains[i] + row * kWidth + v * kLanes);
    }
#pragma GCC unroll 12
    for (Index v = 0; v < Vectors; ++v) store_lanes(out + v * kLanes, sums[v]);
  }
}

constexpr auto kTileKernels = []<Index... Fewer>(std::integer_sequence<Index, Fewer...>) {
  return std::array{apply_tile<Fewer + 1>...};
}
(std::make_integer_sequence<Index, kTileVectors>());

/// Grows, and never shrinks, so that a step allocates nothing.
float* room_in(std::vector<Lanes>& room, Index floats) {
  room.resize(std::max<std::size_t>(room.size(), divide_up(floats, kLanes)));
  return reinterpret_cast<float*>(room.data());
}

const std::vector<Stretch>& stretches_of(const Product& p) {
  thread_local std::vector<Stretch> stretches;
  stretches.clear();
  const Index grain_depth = p.grain_depth > 0 ? p.grain_depth : p.depth;
  const Index grains = divide_up(p.depth, grain_depth);
  for (Index grain = 0; grain < grains; ++grain) {
    const Range depth = Range{0, p.depth}.block(grain, grain_depth);
    const PairwiseStep step = pairwise_step(grain, grains);
    for (Index i = 0; i < divide_up(depth.count, kTileDepth); ++i) {
      stretches.push_back({depth.block(i, kTileDepth), i == 0, {0, kPairwiseLevels}});
    }
    stretches.back().afterwards = step;
  }
  return stretches;
}

LeftOperand prepare_left(const Product& p, const std::vector<Stretch>& stretches) {
  constexpr Index kStrip = 16;
  thread_local std::vector<Lanes> room;
  thread_local std::vector<std::uint64_t> bits;
  bits.resize(std::max<std::size_t>(bits.size(), stretches.size() * p.rows));
  // An odd number of cache lines, so that the rows do not compete for the same places in the cache.
  const Index stride = p.a.transposed ? (divide_up(p.depth, kLineFloats) | 1) * kLineFloats : p.depth;
  float* turned = p.a.transposed ? room_in(room, p.rows * stride) : nullptr;
  const float* values = p.a.transposed ? turned : p.a.data;
  launch("find zeros", divide_up(p.rows, kStrip), [&, nonzero = bits.data()](Index strip) {
    const Range rows = Range{0, p.rows}.block(strip, kStrip);
    if (turned)
      transpose(p.a.data + rows.first, p.rows, p.depth, rows.count, turned + rows.first * stride, stride);
    for (Index row = rows.first; row < rows.end(); ++row) {
      for (Index i = 0; i < std::ssize(stretches); ++i) {
        const Range depth = stretches[i].depth;
        nonzero[i * p.rows + row] = nonzero_bits(values + row * stride + depth.first, depth.count);
      }
    }
  });
  return {values, stride, bits.data()};
}

void fill_tile(const Product& p, Range depth, Range columns, float* tile, Index width) {
  if (p.b.transposed) {
    return transpose(p.b.data + columns.first * p.depth + depth.first, p.depth, columns.count, depth.count,
                     tile, width);
  }
  for (Index k = 0; k < depth.count; ++k) {
    const float* from = p.b.data + (depth.first + k) * p.columns + columns.first;
    Index c = 0;
    for (; c + kLanes <= columns.count; c += kLanes) store_lanes(tile + k * width + c, load_lanes(from + c));
    for (; c < columns.count; ++c) tile[k * width + c] = from[c];
  }
}

void multiply_panel(const Product& p, const std::vector<Stretch>& stretches, LeftOperand left, Range rows,
                    Range columns) {
  thread_local std::vector<Lanes> tile_room;
  thread_local std::array<std::vector<Lanes>, kPairwiseLevels + 1> sum_rooms;
  const Index vectors = divide_up(columns.count, kLanes);
  const Index width = vectors * kLanes;
  const auto sums_at = [&](int level) { return room_in(sum_rooms.at(level), rows.count * width); };
  float* tile = room_in(tile_room, kTileDepth * width);
  float* result = p.result + rows.first * p.columns + columns.first;
  const bool writes_result = width == columns.count && !p.accumulate;

  TileWork work{.rows = rows.count, .tile = tile};
  for (Index i = 0; i < std::ssize(stretches); ++i) {
    const Stretch& stretch = stretches[i];
    fill_tile(p, stretch.depth, columns, tile, width);
    work.left = {left.values + rows.first * left.stride + stretch.depth.first, left.stride,
                 left.nonzero + i * p.rows + rows.first};
    work.sums_so_far = stretch.starts_grain ? nullptr : work.out;
    work.earlier_count = 0;
    for (unsigned levels = stretch.afterwards.added_levels; levels != 0; levels &= levels - 1) {
      work.earlier_grains.at(work.earlier_count++) = sums_at(std::countr_zero(levels));
    }
    const bool to_result = writes_result && &stretch == &stretches.back();
    work.out = to_result ? result : sums_at(stretch.afterwards.kept_at);
    work.out_stride = to_result ? p.columns : width;
    kTileKernels.at(vectors - 1)(work);
  }
  for (Index row = 0; row < rows.count && !writes_result; ++row) {
    const float* sums = work.out + row * width;
    float* to = result + row * p.columns;
    for (Index c = 0; c < columns.count; ++c) to[c] = p.accumulate ? to[c] + sums[c] : sums[c];
  }
}

/// Judged by a sample at fixed places, so that a resumed run makes the same choice.
bool has_enough_zeros(const Product& p) {
  constexpr Index kSamples = 256;
  // A tile's rows come from the cache, and the wider the vectors, the sooner that is the limit.
  constexpr Index kFewestZeros = kLanes == 16 ? 112 : 64;
  Index zeros = 0;
  for (Index i = 1; i <= kSamples; ++i) {
    const double place = static_cast<double>(i * 40503 % 65536) / 65536;  // The golden ratio's multiples.
    zeros += p.a.data[static_cast<Index>(place * static_cast<double>(p.rows * p.depth))] == 0 ? 1 : 0;
  }
  return zeros >= kFewestZeros;
}

Index panels_across(const Product& p) { return divide_up(p.columns, kTileVectors * kLanes); }

bool beats_the_library(const Product& p) {
  const bool keeps_threads_busy = p.rows / kFewestRows * panels_across(p) >= Device::threads();
  // The libraries choose their instructions at run time, so a build for any processor has no chance.
  return kLanes > 4 && p.precision == Precision::fp32 && keeps_threads_busy && p.columns >= 8 * kLanes &&
         p.depth >= 32 && has_enough_zeros(p);
}

}  // namespace

bool multiply_without_vendor(const Product& p) {
  if (!p.in_order && !beats_the_library(p)) return false;
  const std::vector<Stretch>& stretches = stretches_of(p);
  const LeftOperand left = prepare_left(p, stretches);
  const Range vectors{0, divide_up(p.columns, kLanes)};
  const Index across = panels_across(p);
  const Index threads = Device::threads();
  // So many that each thread gets as many panels, if the rows allow it.
  const Index even = std::min(threads / std::gcd(threads, across), divide_up(p.rows, kFewestRows));
  const Index down = divide_up(divide_up(p.rows, kPanelRows), even) * even;
  launch("skipping product", down * across, [&](Index panel) {
    const Range share = vectors.share(panel % across, across);
    multiply_panel(p, stretches, left, Range{0, p.rows}.share(panel / across, down),
                   Range{share.first * kLanes, share.count * kLanes}.overlap({0, p.columns}));
  });
  return true;
}

}  // namespace codistill::detail
