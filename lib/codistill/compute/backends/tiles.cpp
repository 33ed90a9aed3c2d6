#include "codistill/compute/backends/tiles.hpp"

#include <array>
#include <utility>

namespace codistill::detail {
namespace {

template <Index Rows, Index Vectors>
void gemm_tile(const Tiles& tile, std::span<const Segment> segments) {
  const Index row_stride = tile.a_row_stride, k_stride = tile.a_k_stride, b_stride = tile.b_stride;
  Lanes sums[Rows][Vectors];
#pragma GCC unroll 8
  for (Index r = 0; r < Rows; ++r) {
#pragma GCC unroll 4
    for (Index v = 0; v < Vectors; ++v) {
      sums[r][v] = Lanes{};
      __builtin_prefetch(tile.c + r * tile.c_stride + v * kLanes, 1);
    }
  }
  for (const Segment& segment : segments) {
    const float *a = tile.a + segment.a, *b = tile.b + segment.b;
    for (Index k = segment.k; k > 0; --k, a += k_stride, b += b_stride) {
      Lanes right[Vectors];
#pragma GCC unroll 4
      for (Index v = 0; v < Vectors; ++v) right[v] = load_lanes(b + v * kLanes);
#pragma GCC unroll 8
      for (Index r = 0; r < Rows; ++r) {
#pragma GCC unroll 4
        for (Index v = 0; v < Vectors; ++v)
          sums[r][v] = multiply_add(a[r * row_stride], right[v], sums[r][v]);
      }
    }
  }
  const Index last_lanes = tile.columns - (Vectors - 1) * kLanes, c_stride = tile.c_stride;
  const bool accumulate = tile.accumulate;
  float* c = tile.c;
#pragma GCC unroll 8
  for (Index r = 0; r < Rows; ++r, c += c_stride) {
#pragma GCC unroll 4
    for (Index v = 0; v < Vectors; ++v) {
      float* to = c + v * kLanes;
      if (v < Vectors - 1 || last_lanes == kLanes) {
        store_lanes(to, accumulate ? load_lanes(to) + sums[r][v] : sums[r][v]);
      } else {
        store_first_lanes(to, last_lanes,
                          accumulate ? load_first_lanes(to, last_lanes) + sums[r][v] : sums[r][v]);
      }
    }
  }
}

using TileKernel = void (*)(const Tiles&, std::span<const Segment>);

/// By the number of rows less one. More rows than the registers hold are never asked for.
template <Index Vectors, Index... Fewer>
constexpr std::array<TileKernel, sizeof...(Fewer)> kernels_of_width(
    std::integer_sequence<Index, Fewer...> /*rows*/) {
  return {gemm_tile<std::min(Fewer + 1, tile_rows(Vectors * kLanes)), Vectors>...};
}

template <Index... Fewer>
constexpr auto all_kernels(std::integer_sequence<Index, Fewer...> /*vectors*/) {
  return std::array{kernels_of_width<Fewer + 1>(std::make_integer_sequence<Index, tile_rows(1)>())...};
}

}  // namespace

void gemm_tiles(Tiles tiles, std::span<const Segment> segments) {
  static constexpr auto kKernels = all_kernels(std::make_integer_sequence<Index, kPanelWidth / kLanes>());
  const auto& kernels = kKernels[divide_up(tiles.columns, kLanes) - 1];
  const Index most = tile_rows(tiles.columns);
  for (Index left = tiles.rows; left > 0;) {
    const Index rows = rows_of_next_tile(left, most);
    kernels[rows - 1](tiles, segments);
    tiles.a += rows * tiles.a_row_stride;
    tiles.c += rows * tiles.c_stride;
    left -= rows;
  }
}

}  // namespace codistill::detail
