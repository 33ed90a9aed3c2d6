#include "codistill/compute/convolution.hpp"

#if defined(__AVX512BF16__)
#include "codistill/compute/backends/avx512_bf16/pairs.hpp"
#include "codistill/compute/backends/weight_blocks.hpp"
#include "codistill/compute/detail/sites.hpp"
#include "codistill/core/heartbeat.hpp"

// As in direct_convolution.cpp, a tile holds one position of several samples, so no product with the padding
// is computed. The pairs are two channels, and for the weight's gradient two samples.
// NOLINTBEGIN(portability-simd-intrinsics)
namespace codistill::detail {
namespace {

/// Packs weight[columns, channels, taps] as [taps, channel pairs, kPanelWidth].
void pack_forward_weight(const Convolution& p, Range channels, Range columns, Pair* block) {
  constexpr Index kChannelsAtOnce = 32;
  thread_local std::vector<Lanes> scratch;
  const Index taps = p.window.taps(), row = p.in_channels * taps, pairs = channels.count / 2;
  const BFloat16* weight = p.weight.as<BFloat16>().data() + columns.first * row + channels.first * taps;
  // Row j holds the values 2j and 2j + 1 of each column's [channels, taps].
  Pair* transposed = scratch_in(scratch, kChannelsAtOnce / 2 * taps * kPanelWidth);
  for (const Range some : Range{0, channels.count}.blocks(kChannelsAtOnce)) {
    transpose_pairs(weight + some.first * taps, row, columns.count, some.count * taps, transposed,
                    kPanelWidth);
    for (Index tap = 0; tap < taps; ++tap) {
      const __m512i halves =
          pair_indices(static_cast<int>(tap % 2), static_cast<int>(32 + (tap + taps) % 2), 2);
      for (Index pair = 0; pair < some.count / 2; ++pair) {
        const Pair* first = transposed + (pair * taps + tap / 2) * kPanelWidth;
        const Pair* second = transposed + (pair * taps + (tap + taps) / 2) * kPanelWidth;
        Pair* to = block + (tap * pairs + some.first / 2 + pair) * kPanelWidth;
        for (Index c = 0; c < columns.count; c += kLanes) {
          _mm512_storeu_si512(to + c, _mm512_permutex2var_epi16(_mm512_loadu_si512(first + c), halves,
                                                                _mm512_loadu_si512(second + c)));
        }
      }
    }
  }
}

/// Packs weight[channels, columns, taps] in the same way.
void pack_backward_weight(const Convolution& p, Range channels, Range columns, Pair* block) {
  constexpr Index kRowsAhead = 4, kLine = 32;
  thread_local std::vector<Lanes> scratch;
  const Index taps = p.window.taps(), row = p.in_channels * taps, pairs = channels.count / 2;
  const Index length = columns.count * taps;
  Pair* interleaved = scratch_in(scratch, length);  // [columns, taps]
  for (Index pair = 0; pair < pairs; ++pair) {
    const BFloat16* from =
        p.weight.as<BFloat16>().data() + (channels.first + 2 * pair) * row + columns.first * taps;
    for (Index i = 0; i < length; i += kLine) {
      __builtin_prefetch(from + kRowsAhead * row + i);
      __builtin_prefetch(from + (kRowsAhead + 1) * row + i);
    }
    interleave(from, from + row, length, interleaved);
    transpose(interleaved, taps, columns.count, taps, block + pair * kPanelWidth, pairs * kPanelWidth);
  }
}

/// The forward pass, or that for the gradient of x.
void convolve_pairs(const Convolution& p) {
  constexpr Index kBlockDepth = 4608;  ///< Such a block of the weight takes 590 kB of the second-level cache.
  thread_local std::vector<Lanes> scratch, partial_scratch;
  thread_local std::vector<Segment> segments;
  const bool is_forward = p.pass == Convolution::forward;
  const Grid grid = is_forward ? p.window.outputs() : p.window.inputs();
  const Index from_channels = is_forward ? p.in_channels : p.out_channels;
  const Index to_channels = is_forward ? p.out_channels : p.in_channels;
  const ConstTypedSpan from = is_forward ? p.x : p.y;
  const Index block_channels = std::max<Index>(kBlockDepth / p.window.taps() / 2, 1) * 2;
  // [batch, positions, kPanelWidth]: the sums between two blocks of channels.
  float* partial = block_channels < from_channels
                       ? scratch_in(partial_scratch, p.batch * grid.size() * kPanelWidth)
                       : nullptr;
  for (const Range columns : Range{0, to_channels}.blocks(kPanelWidth)) {
    const Index groups = divide_up(p.batch, tile_rows(columns.count));
    for (const Range channels : Range{0, from_channels}.blocks(block_channels)) {
      const Index pairs = channels.count / 2;
      Pair* weight = scratch_in(scratch, p.window.taps() * pairs * kPanelWidth);
      (is_forward ? pack_forward_weight : pack_backward_weight)(p, channels, columns, weight);
      const auto add_segment = [&](Index tap, Index position) {
        append_segment(segments, {position * from_channels, tap * pairs * kPanelWidth, pairs}, 2,
                       kPanelWidth);
      };
      const bool is_last = channels.end() == from_channels;
      const Index width = is_last ? to_channels : kPanelWidth;
      const TypedPointer result = is_last ? p.result.data() + columns.first : partial;
      for (Index group = 0; group < groups; ++group) {
        const Range samples = Range{0, p.batch}.share(group, groups);
        const Index sample_size = from.size() / p.batch;
        PairTiles tiles{.rows = samples.count,
                        .columns = columns.count,
                        .a = from.as<BFloat16>().data() + samples.first * sample_size + channels.first,
                        .a_row_stride = sample_size,
                        .a_k_stride = 2,
                        .b = weight,
                        .b_stride = kPanelWidth,
                        .c_stride = grid.size() * width,
                        .accumulate = is_last && p.accumulate,
                        .partial_stride = grid.size() * kPanelWidth};
        for (Site site{}; site.sample == 0; site.advance(grid)) {
          segments.clear();
          is_forward ? for_each_input(p.window, site, add_segment)
                     : for_each_output(p.window, site, add_segment);
          const Index position = samples.first * grid.size() + site.position;
          tiles.c = result + position * width;
          if (channels.first > 0) tiles.partial = partial + position * kPanelWidth;
          gemm_pair_tiles(tiles, segments);
        }
        heartbeat();
      }
    }
  }
}

/// A tensor [batch, positions, channels] as panels [positions, sample pairs, stride] of kPanelWidth channels.
struct SamplePairs {
  SamplePairs(const Convolution& p, Grid grid, Index channel_count, Index row_stride)
      : batch(p.batch), positions(grid.size()), channels(channel_count), stride(row_stride) {}

  Index pairs() const { return divide_up(batch, 2); }
  Index panel_size() const { return positions * pairs() * stride; }
  Index size() const { return divide_up(channels, kPanelWidth) * panel_size(); }
  /// Where the panel that begins at this channel does.
  Index start_of(Index channel) const { return channel / kPanelWidth * panel_size(); }

  void pack(const BFloat16* from, Pair* to) const {
    const Index sample_size = positions * channels;
    for (Index pair = 0; pair < pairs(); ++pair) {
      for (Index position = 0; position < positions; ++position) {
        const BFloat16* first = from + 2 * pair * sample_size + position * channels;
        for (const Range some : Range{0, channels}.blocks(kPanelWidth)) {
          interleave(first + some.first, 2 * pair + 1 < batch ? first + sample_size + some.first : nullptr,
                     some.count, to + start_of(some.first) + (position * pairs() + pair) * stride);
        }
      }
    }
  }

  Index batch, positions, channels, stride;
};

SamplePairs pairs_of_x(const Convolution& p) {
  return {p, p.window.inputs(), p.in_channels, kLeftPanelStride};
}
SamplePairs pairs_of_y(const Convolution& p) { return {p, p.window.outputs(), p.out_channels, kPanelWidth}; }

/// For each tap, the runs of these output positions whose input is no padding.
void find_pair_runs(const Convolution& p, Range outputs, std::vector<std::vector<Segment>>& runs) {
  const Index pairs = divide_up(p.batch, 2);
  runs.resize(p.window.taps());
  for (std::vector<Segment>& of_tap : runs) of_tap.clear();
  for (Site site = Site::at(p.window.outputs(), outputs.first); site.position < outputs.end();
       site.advance(p.window.outputs())) {
    for_each_input(p.window, site, [&](Index tap, Index input) {
      append_segment(runs[tap],
                     {input * pairs * 2 * kLeftPanelStride, site.position * pairs * kPanelWidth, pairs},
                     2 * kLeftPanelStride, kPanelWidth);
    });
  }
}

void pair_weight_gradient(const Convolution& p) {
  constexpr Index kPairsAtOnce = 256;
  thread_local std::vector<Lanes> scratch;
  thread_local std::vector<std::vector<Segment>> runs;
  const SamplePairs x = pairs_of_x(p), y = pairs_of_y(p);
  Pair *x_pairs = p.workspace.data(), *y_pairs = x_pairs + x.size();
  x.pack(p.x.as<BFloat16>().data(), x_pairs);
  y.pack(p.y.as<BFloat16>().data(), y_pairs);
  const Index taps = p.window.taps();
  float* block = scratch_in(scratch, kPanelWidth * taps * kPanelWidth);  // [channel, tap, column]
  for (const Range columns : Range{0, p.out_channels}.blocks(kPanelWidth)) {
    for (const Range channels : Range{0, p.in_channels}.blocks(kPanelWidth)) {
      for (const Range outputs : Range{0, y.positions}.blocks(divide_up(kPairsAtOnce, y.pairs()))) {
        find_pair_runs(p, outputs, runs);
        for (Index tap = 0; tap < taps; ++tap) {
          gemm_pair_tiles({.rows = channels.count,
                           .columns = columns.count,
                           .a = values_of(x_pairs + x.start_of(channels.first)),
                           .a_row_stride = 2,
                           .a_k_stride = 2 * kLeftPanelStride,
                           .b = y_pairs + y.start_of(columns.first),
                           .b_stride = kPanelWidth,
                           .c = block + tap * kPanelWidth,
                           .c_stride = taps * kPanelWidth,
                           .accumulate = outputs.first > 0},
                          runs[tap]);
        }
        heartbeat();
      }
      write_weight_block(p, channels, columns, block, kPanelWidth);
    }
  }
}

/// Each position is a row, and nothing has to be gathered.
bool is_matrix_product(const Convolution& p) { return p.window.taps() == 1 && p.window.tiles_input(); }

void convolve_as_product(const Convolution& p) {
  const Index rows = p.batch * p.window.outputs().size(), in = p.in_channels, out = p.out_channels;
  Gemm product = p.pass == Convolution::forward ? Gemm{rows, out, in, {p.x.data()}, {p.weight.data(), true}}
                 : p.pass == Convolution::backward_data
                     ? Gemm{rows, in, out, {p.y.data()}, {p.weight.data()}}
                     : Gemm{out, in, rows, {p.y.data(), true}, {p.x.data()}};
  product.result = p.result.data();
  product.accumulate = p.accumulate;
  gemm(product);
}

bool has_pair_kernels(const Convolution& p) {
  return p.dtype == DType::bfloat16 && p.groups == 1 && uses_pair_kernels();
}

bool has_full_pairs(const Convolution& p) {
  return p.in_channels % 2 == 0 && p.out_channels % 2 == 0 &&
         std::min(p.in_channels, p.out_channels) >= kLanes;
}

}  // namespace

Index pair_convolution_workspace(const Convolution& p) {
  const bool packs = has_pair_kernels(p) && has_full_pairs(p) && !is_matrix_product(p);
  return packs ? pairs_of_x(p).size() + pairs_of_y(p).size() : 0;
}

bool try_pair_convolution(const Convolution& p) {
  if (!has_pair_kernels(p)) return false;
  if (is_matrix_product(p)) {
    convolve_as_product(p);
    return true;
  }
  // Fewer samples cannot hide the instruction's latency.
  if (!has_full_pairs(p) || p.batch < 4) return false;
  p.pass == Convolution::backward_weight ? pair_weight_gradient(p) : convolve_pairs(p);
  return true;
}

}  // namespace codistill::detail
// NOLINTEND(portability-simd-intrinsics)
#else
codistill::Index codistill::detail::pair_convolution_workspace(const Convolution& /*p*/) { return 0; }
bool codistill::detail::try_pair_convolution(const Convolution& /*p*/) { return false; }
#endif
