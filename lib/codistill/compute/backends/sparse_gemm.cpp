#include <array>
#include <bit>
#include <numeric>
#include <vector>

#include "codistill/compute/backends/tiles.hpp"
#include "codistill/compute/detail/loops.hpp"
#include "codistill/compute/gemm.hpp"
#include "codistill/compute/math_mode.hpp"
#include "codistill/core/device.hpp"

// A CPU gemm for two cases that vendor libraries do not serve. Behind a ReLU, and in many data sets, most
// of the left operand is 0, and skipping that saves most of the work. And each element is summed in the order
// of k, so its bits depend neither on the threads nor on the rows beside it.
//
// A tile of the right operand is copied to the first-level cache. Each row of the result then adds up, in
// registers, those of the tile's rows whose factor is not 0.
namespace codistill::detail {
namespace {

// A tile takes 24 kB, and a row of it enough registers to hide the latency of an addition.
constexpr Index kTileVectors = kLanes == 16 ? 8 : 12;
constexpr Index kTileK = kLanes == 16 ? 48 : 64;
// The sums of so many rows wait for the next tile in the second-level cache.
constexpr Index kPanelRows = 512;
// Fewer do not repay the copying of a tile.
constexpr Index kFewestRows = 32;
constexpr Index kLineFloats = 16;

struct LeftOperand {
  const float* values;
  Index stride;
  const std::uint64_t* nonzero;  ///< [k blocks, m]: a bit for each element that is not 0.
};

/// What one tile does to the rows of a panel. All sums but `out` are dense, a tile's width for each row.
struct TileWork {
  Index rows;
  LeftOperand left;
  const float* tile;
  const float* sums_so_far;  ///< Null for the first tile.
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
    for (Index i = 0; i < kTileK; i += kLineFloats) {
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
#pragma GCC unroll 12
    for (Index v = 0; v < Vectors; ++v) store_lanes(out + v * kLanes, sums[v]);
  }
}

constexpr auto kTileKernels = []<Index... Fewer>(std::integer_sequence<Index, Fewer...>) {
  return std::array{apply_tile<Fewer + 1>...};
}
(std::make_integer_sequence<Index, kTileVectors>());

LeftOperand prepare_left(const FloatGemm& p) {
  constexpr Index kStrip = 16;
  thread_local std::vector<Lanes> scratch;
  thread_local std::vector<std::uint64_t> bits;
  bits.resize(std::max<std::size_t>(bits.size(), divide_up(p.k, kTileK) * p.m));
  // An odd number of cache lines, so that the rows do not compete for the same places in the cache.
  const Index stride = p.a.transposed ? (divide_up(p.k, kLineFloats) | 1) * kLineFloats : p.k;
  float* transposed = p.a.transposed ? scratch_in(scratch, p.m * stride) : nullptr;
  const float* values = p.a.transposed ? transposed : p.a.data;
  launch("find zeros", divide_up(p.m, kStrip), [&, nonzero = bits.data()](Index strip) {
    const Range rows = Range{0, p.m}.block(strip, kStrip);
    if (transposed)
      transpose(p.a.data + rows.first, p.m, p.k, rows.count, transposed + rows.first * stride, stride);
    for (Index row = rows.first; row < rows.end(); ++row) {
      for (const Range ks : Range{0, p.k}.blocks(kTileK)) {
        nonzero[ks.first / kTileK * p.m + row] = nonzero_bits(values + row * stride + ks.first, ks.count);
      }
    }
  });
  return {values, stride, bits.data()};
}

void fill_tile(const FloatGemm& p, Range ks, Range columns, float* tile, Index width) {
  if (p.b.transposed) {
    return transpose(p.b.data + columns.first * p.k + ks.first, p.k, columns.count, ks.count, tile, width);
  }
  copy_block(p.b.data + ks.first * p.n + columns.first, p.n, ks.count, columns.count, tile, width);
}

void gemm_panel(const FloatGemm& p, LeftOperand left, Range rows, Range columns) {
  thread_local std::vector<Lanes> tile_scratch, sum_scratch;
  const Index vectors = divide_up(columns.count, kLanes);
  const Index width = vectors * kLanes;
  float* waiting = scratch_in(sum_scratch, rows.count * width);
  float* tile = scratch_in(tile_scratch, kTileK * width);
  float* result = p.result + rows.first * p.n + columns.first;
  const bool writes_result = width == columns.count && !p.accumulate;

  TileWork work{.rows = rows.count, .tile = tile};
  for (const Range ks : Range{0, p.k}.blocks(kTileK)) {
    fill_tile(p, ks, columns, tile, width);
    work.left = {left.values + rows.first * left.stride + ks.first, left.stride,
                 left.nonzero + ks.first / kTileK * p.m + rows.first};
    work.sums_so_far = ks.first == 0 ? nullptr : waiting;
    const bool to_result = writes_result && ks.end() == p.k;
    work.out = to_result ? result : waiting;
    work.out_stride = to_result ? p.n : width;
    kTileKernels.at(vectors - 1)(work);
  }
  for (Index row = 0; row < rows.count && !writes_result; ++row) {
    const float* sums = work.out + row * width;
    float* to = result + row * p.n;
    for (Index c = 0; c < columns.count; ++c) to[c] = p.accumulate ? to[c] + sums[c] : sums[c];
  }
}

/// From here on, skipping zeros is faster than a dense gemm. The kernel loads a vector for each product, and
/// AMD's cores keep up with that better than Intel's do at 512 bits.
Index least_percent_of_zeros() {
#if defined(__AVX512F__)
  return __builtin_cpu_is("amd") ? 30 : 56;
#else
  return 25;
#endif
}

/// Estimated from a sample at fixed positions, so that a resumed run makes the same choice.
bool has_enough_zeros(const FloatGemm& p) {
  constexpr Index kSamples = 256;
  Index zeros = 0;
  for (Index i = 1; i <= kSamples; ++i) {
    const double fraction = static_cast<double>(i * 40503 % 65536) / 65536;  // The golden ratio's multiples.
    zeros += p.a.data[static_cast<Index>(fraction * static_cast<double>(p.m * p.k))] == 0 ? 1 : 0;
  }
  return 100 * zeros >= least_percent_of_zeros() * kSamples;
}

Index panels_across(const FloatGemm& p) { return divide_up(p.n, kTileVectors * kLanes); }

bool is_faster_than_vendor(const FloatGemm& p) {
  const bool keeps_threads_busy = p.m / kFewestRows * panels_across(p) >= Device::threads();
  // The libraries choose their instructions at run time, so a portable build of this kernel cannot beat them.
  return kLanes > 4 && keeps_threads_busy && p.n >= 8 * kLanes && p.k >= 32 && has_enough_zeros(p);
}

}  // namespace

bool try_sparse_gemm(const FloatGemm& p) {
  if (!math_mode().is_reproducible && !is_faster_than_vendor(p)) return false;

  const LeftOperand left = prepare_left(p);
  const Range vectors{0, divide_up(p.n, kLanes)};
  const Index across = panels_across(p);
  const Index threads = Device::threads();
  // So many that each thread gets as many panels, if the rows allow it.
  const Index even = std::min(threads / std::gcd(threads, across), divide_up(p.m, kFewestRows));
  const Index down = divide_up(divide_up(p.m, kPanelRows), even) * even;
  launch("sparse gemm", down * across, [&](Index panel) {
    const Range share = vectors.share(panel % across, across);
    gemm_panel(p, left, Range{0, p.m}.share(panel / across, down),
               Range{share.first * kLanes, share.count * kLanes}.overlap({0, p.n}));
  });
  return true;
}

}  // namespace codistill::detail
