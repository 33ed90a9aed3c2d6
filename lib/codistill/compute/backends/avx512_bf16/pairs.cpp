#if defined(__AVX512BF16__)
#include "codistill/compute/backends/avx512_bf16/pairs.hpp"

#include <array>
#include <utility>

#include "codistill/compute/math_mode.hpp"
#include "codistill/core/device.hpp"

// NOLINTBEGIN(portability-simd-intrinsics)
namespace codistill::detail {
namespace {

/// Twelve sums hide the instruction's latency, and 24 leave registers for the operands.
constexpr Index most_rows(Index vectors) { return vectors > 2 ? 6 : 8; }

template <Index Rows, Index Vectors>
__attribute__((flatten)) void pair_tile(const PairTiles& tile, std::span<const Segment> segments) {
  const Index row_stride = tile.a_row_stride, k_stride = tile.a_k_stride, b_stride = tile.b_stride;
  const Index c_stride = tile.c_stride, last_lanes = tile.columns - (Vectors - 1) * kLanes;
  Lanes sums[Rows][Vectors];
  const auto for_each_sum = [&](const auto& body) {
#pragma GCC unroll 8
    for (Index r = 0; r < Rows; ++r) {
#pragma GCC unroll 4
      for (Index v = 0; v < Vectors; ++v)
        body(sums[r][v], r, v * kLanes, v < Vectors - 1 ? kLanes : last_lanes);
    }
  };
  for_each_sum([&](Lanes& sum, Index r, Index c, Index /*lanes*/) {
    sum = Lanes{};
    __builtin_prefetch((tile.c + (r * c_stride + c)).address(), 1);
  });
  for (const Segment& segment : segments) {
    const BFloat16* a = tile.a + segment.a;
    const Pair* b = tile.b + segment.b;
    for (Index k = segment.k; k > 0; --k, a += k_stride, b += b_stride) {
      Lanes right[Vectors];
#pragma GCC unroll 4
      for (Index v = 0; v < Vectors; ++v) {
        right[v] = load_lanes(b + v * kLanes);
        keep_in_register(right[v]);
      }
#pragma GCC unroll 8
      for (Index r = 0; r < Rows; ++r) {
        Pair pair = 0;
        std::memcpy(&pair, a + r * row_stride, sizeof(pair));
        const auto left = reinterpret_cast<__m512bh>(_mm512_set1_ps(pair));
#pragma GCC unroll 4
        for (Index v = 0; v < Vectors; ++v)
          sums[r][v] = _mm512_dpbf16_ps(sums[r][v], left, reinterpret_cast<__m512bh>(right[v]));
      }
    }
  }
  const auto add_floats = [&](const float* from, Index stride) {
    for_each_sum([&](Lanes& sum, Index r, Index c, Index lanes) {
      sum += load_first_lanes(from + r * stride + c, lanes);
    });
  };
  if (tile.partial != nullptr) add_floats(tile.partial, tile.partial_stride);
  if (tile.c.dtype() == DType::float32) {
    auto* to = static_cast<float*>(tile.c.address());
    if (tile.accumulate) add_floats(to, c_stride);
    return for_each_sum([&](Lanes& sum, Index r, Index c, Index lanes) {
      store_first_lanes(to + r * c_stride + c, lanes, sum);
    });
  }
  auto* to = static_cast<BFloat16*>(tile.c.address());
  if (tile.accumulate) {
    for_each_sum([&](Lanes& sum, Index r, Index c, Index lanes) {
      sum += load_widened(to + r * c_stride + c, lanes);
    });
  }
  for_each_sum(
      [&](Lanes& sum, Index r, Index c, Index lanes) { store_rounded(to + r * c_stride + c, lanes, sum); });
}

using PairKernel = void (*)(const PairTiles&, std::span<const Segment>);

/// By the number of rows less one.
template <Index Vectors, Index... Fewer>
constexpr std::array<PairKernel, sizeof...(Fewer)> pair_kernels(
    std::integer_sequence<Index, Fewer...> /*rows*/) {
  return {pair_tile<std::min(Fewer + 1, most_rows(Vectors)), Vectors>...};
}

}  // namespace

bool uses_pair_kernels() {
  return bfloat16_support() == BFloat16Support::dot_product && Device::threads() == 1;
}

void gemm_pair_tiles(PairTiles tiles, std::span<const Segment> segments) {
  constexpr auto kRows = std::make_integer_sequence<Index, most_rows(1)>();
  static constexpr std::array kKernels{pair_kernels<1>(kRows), pair_kernels<2>(kRows), pair_kernels<3>(kRows),
                                       pair_kernels<4>(kRows)};
  const Index vectors = divide_up(tiles.columns, kLanes), most = most_rows(vectors);
  for (Index left = tiles.rows; left > 0;) {
    const Index rows = rows_of_next_tile(left, most);
    kKernels[vectors - 1][rows - 1](tiles, segments);
    tiles.a += rows * tiles.a_row_stride;
    tiles.c = tiles.c + rows * tiles.c_stride;
    if (tiles.partial != nullptr) tiles.partial += rows * tiles.partial_stride;
    left -= rows;
  }
}

void transpose_pairs(const BFloat16* from, Index from_stride, Index rows, Index columns, Pair* to,
                     Index to_stride) {
  for (Index first = 0; first < rows; first += kLanes) {
    for (Index c = 0; c < columns; c += 2 * kLanes) {
      Lanes block[kLanes];
#pragma GCC unroll 16
      for (Index r = 0; r < kLanes; ++r) {
        const BFloat16* row = from + std::min(first + r, rows - 1) * from_stride + c;
        block[r] = reinterpret_cast<Lanes>(load_values(row, first + r < rows ? columns - c : 0));
        __builtin_prefetch(row + kLanes * from_stride, 0, 2);
      }
      transpose_in_registers(block);
#pragma GCC unroll 16
      for (Index p = 0; p < kLanes; ++p) {
        if (c + 2 * p < columns) store_lanes(to + (c / 2 + p) * to_stride + first, block[p]);
      }
    }
  }
}

}  // namespace codistill::detail
// NOLINTEND(portability-simd-intrinsics)
#endif
