#include "codistill/compute/backends/weight_blocks.hpp"
#include "codistill/compute/detail/sites.hpp"
#include "codistill/core/device.hpp"
#include "codistill/core/heartbeat.hpp"

// A CPU convolution whose tiles hold one position of several samples. Those share their window, so no
// product with the padding is computed, whatever the stride: for a 3×3 window on a 2×2 map that is more
// than half of them.
namespace codistill::detail {
namespace {

/// The channels of a block of the weight, which takes some 300 kB of the second-level cache.
Index channels_in_block(const Convolution& p) { return std::max<Index>(1152 / p.window.taps() / 8, 1) * 8; }

/// One of x and y.
struct Side {
  Grid grid;
  Index channels;

  Index sample_size() const { return grid.size() * channels; }
};

/// The forward pass, or that for the gradient of x.
void convolve_tensor(const Convolution& p) {
  thread_local std::vector<Lanes> scratch;
  thread_local std::vector<Segment> segments;
  const bool is_forward = p.pass == Convolution::forward;
  const Side x{p.window.inputs(), p.in_channels}, y{p.window.outputs(), p.out_channels};
  const Side &from = is_forward ? x : y, &to = is_forward ? y : x;
  for (const Range columns : Range{0, to.channels}.blocks(kPanelWidth)) {
    const Index stride = in_whole_vectors(columns.count),
                groups = divide_up(p.batch, tile_rows(columns.count));
    for (const Range channels : Range{0, from.channels}.blocks(channels_in_block(p))) {
      float* weight = scratch_in(scratch, channels.count * p.window.taps() * stride);
      read_weight_block(p, channels, columns, weight, stride);
      const auto add_segment = [&](Index tap, Index position) {
        segments.push_back({position * from.channels, tap * stride, channels.count});
      };
      for (Index group = 0; group < groups; ++group) {
        const Range samples = Range{0, p.batch}.share(group, groups);
        Tiles tiles{.rows = samples.count,
                    .columns = columns.count,
                    .a = (is_forward ? p.x : p.y).floats().data() + samples.first * from.sample_size() +
                         channels.first,
                    .a_row_stride = from.sample_size(),
                    .a_k_stride = 1,
                    .b = weight,
                    .b_stride = p.window.taps() * stride,
                    .c = p.result.floats().data() + samples.first * to.sample_size() + columns.first,
                    .c_stride = to.sample_size(),
                    .accumulate = p.accumulate || channels.first > 0};
        for (Site site{}; site.sample == 0; site.advance(to.grid), tiles.c += to.channels) {
          segments.clear();
          is_forward ? for_each_input(p.window, site, add_segment)
                     : for_each_output(p.window, site, add_segment);
          gemm_tiles(tiles, segments);
        }
        heartbeat();
      }
    }
  }
}

/// For each tap, the runs of these output positions whose input is no padding.
void find_runs(const Convolution& p, Range outputs, Index y_stride, std::vector<std::vector<Segment>>& runs) {
  const Index x_step = p.window.width.stride * p.in_channels;
  runs.resize(p.window.taps());
  for (std::vector<Segment>& of_tap : runs) of_tap.clear();
  for (Site site = Site::at(p.window.outputs(), outputs.first); site.position < outputs.end();
       site.advance(p.window.outputs())) {
    for_each_input(p.window, site, [&](Index tap, Index input) {
      append_segment(runs[tap], {input * p.in_channels, (site.position - outputs.first) * y_stride, 1},
                     x_step, y_stride);
    });
  }
}

void weight_gradient(const Convolution& p) {
  constexpr Index kPositionsAtOnce = 128;
  thread_local std::vector<Lanes> block_scratch, y_scratch;
  thread_local std::vector<std::vector<Segment>> runs;
  const Index taps = p.window.taps();
  for (const Range columns : Range{0, p.out_channels}.blocks(kPanelWidth)) {
    const Index stride = in_whole_vectors(columns.count);
    float* grad_y = scratch_in(y_scratch, kPositionsAtOnce * stride);
    for (const Range channels : Range{0, p.in_channels}.blocks(channels_in_block(p))) {
      float* block = scratch_in(block_scratch, channels.count * taps * stride);  // [channel, tap, column]
      for (const Range outputs : Range{0, p.batch * p.window.outputs().size()}.blocks(kPositionsAtOnce)) {
        find_runs(p, outputs, stride, runs);
        copy_block(p.y.floats().data() + outputs.first * p.out_channels + columns.first, p.out_channels,
                   outputs.count, columns.count, grad_y, stride);
        for (Index tap = 0; tap < taps; ++tap) {
          gemm_tiles({channels.count, columns.count, p.x.floats().data() + channels.first, 1,
                      p.window.width.stride * p.in_channels, grad_y, stride, block + tap * stride,
                      taps * stride, outputs.first > 0},
                     runs[tap]);
        }
        heartbeat();
      }
      write_weight_block(p, channels, columns, block, stride);
    }
  }
}

/// oneDNN copies the weight from and to memory at every call, which small maps do not repay. On larger ones
/// it is as fast with AVX2, and for a 1×1 window.
bool is_faster_than_vendor(const Convolution& p) {
  const Index columns = p.pass == Convolution::backward_data ? p.in_channels : p.out_channels;
  const bool fills_tiles =
      columns >= 32 && (p.pass == Convolution::backward_weight ? p.in_channels >= 32 : p.batch >= 4);
  const Index positions = p.window.outputs().size();
  const bool gains = p.window.taps() == 1 ? positions <= 4 : kLanes == 16 || positions <= 64;
  return fills_tiles && gains;
}

}  // namespace

bool try_direct_convolution(const Convolution& p) {
  // oneDNN chooses its instructions at run time, and shares its work among threads.
  if (kLanes <= 4 || Device::threads() > 1 || p.groups > 1 || p.dtype != DType::float32) return false;
  if (try_winograd_convolution(p)) return true;
  if (!is_faster_than_vendor(p)) return false;
  p.pass == Convolution::backward_weight ? weight_gradient(p) : convolve_tensor(p);
  return true;
}

}  // namespace codistill::detail
