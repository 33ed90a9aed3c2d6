#include <array>

#include "codistill/compute/backends/weight_blocks.hpp"
#include "codistill/compute/detail/sites.hpp"
#include "codistill/core/heartbeat.hpp"

// Winograd's F(2×2, 3×3): a patch of 2×2 outputs from 4×4 inputs takes 16 multiplications for each pair of
// channels, and not 36. Inputs and weights are transformed to those 16 points, each point is one gemm over
// the channels, and the sums are transformed back. Its factors are 1 and ½, so it rounds about as a direct
// sum does.
namespace codistill::detail {
namespace {

constexpr Index kPoints = 16;
constexpr Index kTaps = 9;
/// Their transforms stay in the second-level cache.
constexpr Index kPatchesAtOnce = 24;

/// Channels come in eights, so only with AVX-512 can the last of them fill half a vector.
constexpr Index kChannelStep = 8;

Lanes load_channels(const float* from, Index left) {
  return kLanes > kChannelStep ? load_first_lanes(from, std::min(left, kLanes)) : load_lanes(from);
}

void store_channels(float* to, Index left, Lanes values) {
  kLanes > kChannelStep ? store_first_lanes(to, std::min(left, kLanes), values) : store_lanes(to, values);
}

template <std::size_t N>
using Line = std::array<Lanes, N>;

// Along one axis. The weight's gradient uses the transposes of the last two.
Line<4> inputs_to_points(const Line<4>& d) { return {d[0] - d[2], d[1] + d[2], d[2] - d[1], d[1] - d[3]}; }
Line<4> taps_to_points(const Line<3>& g) {
  return {g[0], 0.5F * (g[0] + g[2] + g[1]), 0.5F * (g[0] + g[2] - g[1]), g[2]};
}
Line<2> points_to_outputs(const Line<4>& m) { return {m[0] + m[1] + m[2], m[1] - m[2] - m[3]}; }
Line<3> points_to_taps(const Line<4>& m) {
  return {m[0] + 0.5F * (m[1] + m[2]), 0.5F * (m[1] - m[2]), m[3] + 0.5F * (m[1] + m[2])};
}
Line<4> outputs_to_points(const Line<2>& y) { return {y[0], y[0] + y[1], y[0] - y[1], -y[1]}; }

/// Along both axes of a square, whose elements are counted row by row: load(i), and store(i, value).
template <std::size_t From, std::size_t To, class Load, class Store>
[[gnu::always_inline]] inline void transform_square(Line<To> (*along)(const Line<From>&), const Load& load,
                                                    const Store& store) {
  std::array<Line<From>, To> columns;
#pragma GCC unroll 4
  for (std::size_t r = 0; r < From; ++r) {
    Line<From> row;
#pragma GCC unroll 4
    for (std::size_t c = 0; c < From; ++c) row[c] = load(r * From + c);
    const Line<To> half_done = along(row);
#pragma GCC unroll 4
    for (std::size_t c = 0; c < To; ++c) columns[c][r] = half_done[c];
  }
#pragma GCC unroll 4
  for (std::size_t c = 0; c < To; ++c) {
    const Line<To> done = along(columns[c]);
#pragma GCC unroll 4
    for (std::size_t r = 0; r < To; ++r) store(r * To + c, done[r]);
  }
}

/// A batch [samples, height, width, channels], of which each patch uses a square.
template <class Float>
struct Maps {
  /// The square's positions, row by row. Those beyond the map are `outside`.
  template <std::size_t Side>
  std::array<Float*, Side * Side> square_of(const Site& patch, Index channel, Float* outside) const {
    std::array<Float*, Side * Side> addresses{};
    for (Index i = 0; i < std::ssize(addresses); ++i) {
      const Index h = 2 * patch.h - above + i / Index{Side}, w = 2 * patch.w - before + i % Index{Side};
      const bool is_inside = h >= 0 && h < grid.height && w >= 0 && w < grid.width;
      addresses[i] = is_inside
                         ? values + ((patch.sample * grid.height + h) * grid.width + w) * channels + channel
                         : outside;
    }
    return addresses;
  }

  Float* values;
  Grid grid;
  Index channels;
  Index above = 0, before = 0;  ///< The padding.
};

/// [rows, points, columns]. A line is added to each row, or all would compete for the same places in the
/// cache.
struct Points {
  Points(std::vector<Lanes>& scratch, Index rows, Index count)
      : columns(in_whole_vectors(count)),
        stride(kPoints * columns + 16),
        values(scratch_in(scratch, rows * stride)) {}
  float* at(Index row, Index point) const { return values + row * stride + point * columns; }

  Index columns, stride;
  float* values;
};

Grid patches_of(Grid outputs) { return {1, divide_up(outputs.height, 2), divide_up(outputs.width, 2)}; }

template <std::size_t Side, Line<4> (*Along)(const Line<Side>&)>
[[gnu::flatten]] void to_points(const Maps<const float>& from, Grid grid, Range patches, Points to) {
  thread_local std::vector<Lanes> zeros;
  const float* padding = scratch_in(zeros, from.channels);
  for (Site patch = Site::at(grid, patches.first); patch.position < patches.end(); patch.advance(grid)) {
    const auto square = from.square_of<Side>(patch, 0, padding);
    for (Index c = 0; c < to.columns; c += Site::kChannels) {
      // The middle of each square: together they cover the maps.
      constexpr std::size_t kFirst = (Side / 2 - 1) * (Side + 1);
      for (const std::size_t i : {kFirst, kFirst + 1, kFirst + Side, kFirst + Side + 1})
        Site::prefetch_after(square[i] + c);
    }
    for (Index c = 0; c < to.columns; c += kLanes) {
      transform_square(
          Along, [&](Index i) { return load_channels(square[i] + c, from.channels - c); },
          [&](Index i, Lanes value) { store_lanes(to.at(patch.position - patches.first, i) + c, value); });
    }
  }
}

[[gnu::flatten]] void store_outputs(Points from, Grid grid, Range patches, Range columns,
                                    const Maps<float>& to, bool accumulate) {
  std::array<float, kPanelWidth> unused{};
  for (Site patch = Site::at(grid, patches.first); patch.position < patches.end(); patch.advance(grid)) {
    const auto square = to.square_of<2>(patch, columns.first, unused.data());
    for (Index c = 0; c < columns.count; c += Site::kChannels) {
      for (const float* address : square) Site::prefetch_after(address + c);
    }
    for (Index c = 0; c < columns.count; c += kLanes) {
      transform_square(
          points_to_outputs,
          [&](Index i) { return load_lanes(from.at(patch.position - patches.first, i) + c); },
          [&](Index i, Lanes value) {
            float* output = square[i] + c;
            const Index left = columns.count - c;
            store_channels(output, left, accumulate ? load_channels(output, left) + value : value);
          });
    }
  }
}

/// A tensor of the weight's size at the points: for each panel of columns, [points, channels, columns].
struct WeightPoints {
  WeightPoints(std::vector<Lanes>& scratch, Index channel_count, Index all_columns)
      : channels(channel_count),
        values(scratch_in(scratch, kPoints * channels * in_whole_vectors(all_columns))) {}
  float* at(Range columns, Index point, Index channel = 0) const {
    return values + kPoints * channels * columns.first +
           (point * channels + channel) * in_whole_vectors(columns.count);
  }

  Index channels;
  float* values;
};

/// The gradient of x is a convolution with the window flipped.
[[gnu::flatten]] void weight_to_points(const Convolution& p, Range columns, WeightPoints to) {
  thread_local std::vector<Lanes> scratch;
  const Index stride = in_whole_vectors(columns.count);
  float* block = scratch_in(scratch, to.channels * kTaps * stride);
  read_weight_block(p, {0, to.channels}, columns, block, stride);
  const bool is_flipped = p.pass != Convolution::forward;
  for (Index channel = 0; channel < to.channels; ++channel, block += kTaps * stride) {
    for (Index c = 0; c < columns.count; c += kLanes) {
      transform_square(
          taps_to_points,
          [&](Index tap) { return load_lanes(block + (is_flipped ? kTaps - 1 - tap : tap) * stride + c); },
          [&](Index i, Lanes value) { store_lanes(to.at(columns, i, channel) + c, value); });
    }
  }
}

[[gnu::flatten]] void store_weight_gradient(const Convolution& p, Range columns, WeightPoints from) {
  thread_local std::vector<Lanes> scratch;
  const Index stride = in_whole_vectors(columns.count);
  float* block = scratch_in(scratch, from.channels * kTaps * stride);
  for (Index channel = 0; channel < from.channels; ++channel) {
    for (Index c = 0; c < columns.count; c += kLanes) {
      transform_square(
          points_to_taps, [&](Index i) { return load_lanes(from.at(columns, i, channel) + c); },
          [&](Index tap, Lanes value) { store_lanes(block + (channel * kTaps + tap) * stride + c, value); });
    }
  }
  write_weight_block(p, {0, from.channels}, columns, block, stride);
}

/// All layers and passes share it.
struct PointBuffers {
  std::vector<Lanes> weight, inputs, outputs;
};

void convolve_maps(const Convolution& p, const Maps<const float>& from, const Maps<float>& to,
                   PointBuffers& scratch) {
  const WeightPoints weight(scratch.weight, from.channels, to.channels);
  const Blocks panels = Range{0, to.channels}.blocks(kPanelWidth);
  for (const Range columns : panels) weight_to_points(p, columns, weight);
  const Grid grid = patches_of(to.grid);
  const Segment segment{0, 0, from.channels};
  for (const Range patches : Range{0, p.batch * grid.size()}.blocks(kPatchesAtOnce)) {
    const Points inputs(scratch.inputs, patches.count, from.channels);
    to_points<4, inputs_to_points>(from, grid, patches, inputs);
    for (const Range columns : panels) {
      const Points sums(scratch.outputs, patches.count, columns.count);
      for (Index i = 0; i < kPoints; ++i) {
        gemm_tiles({patches.count, columns.count, inputs.at(0, i), inputs.stride, 1, weight.at(columns, i),
                    sums.columns, sums.at(0, i), sums.stride, false},
                   {&segment, 1});
      }
      store_outputs(sums, grid, patches, columns, to, p.accumulate);
    }
    heartbeat();
  }
}

void sum_weight_gradient(const Convolution& p, const Maps<const float>& x, const Maps<const float>& grad_y,
                         PointBuffers& scratch) {
  const WeightPoints sums(scratch.weight, x.channels, grad_y.channels);
  const Blocks panels = Range{0, grad_y.channels}.blocks(kPanelWidth);
  const Grid grid = patches_of(grad_y.grid);
  for (const Range patches : Range{0, p.batch * grid.size()}.blocks(kPatchesAtOnce)) {
    const Points inputs(scratch.inputs, patches.count, x.channels),
        outputs(scratch.outputs, patches.count, grad_y.channels);
    to_points<4, inputs_to_points>(x, grid, patches, inputs);
    to_points<2, outputs_to_points>(grad_y, grid, patches, outputs);
    const Segment segment{0, 0, patches.count};
    for (Index i = 0; i < kPoints; ++i) {
      for (const Range columns : panels) {
        gemm_tiles(
            {x.channels, columns.count, inputs.at(0, i), 1, inputs.stride, outputs.at(0, i) + columns.first,
             outputs.stride, sums.at(columns, i), in_whole_vectors(columns.count), patches.first > 0},
            {&segment, 1});
      }
    }
    heartbeat();
  }
  for (const Range columns : panels) store_weight_gradient(p, columns, sums);
}

bool gains_from_winograd(const Convolution& p) {
  const auto fits = [](const WindowAxis& axis) {
    return axis.kernel == 3 && axis.stride == 1 && axis.dilation == 1;
  };
  const WindowAxis& depth = p.window.depth;
  const bool is_flat = depth.input == 1 && depth.kernel == 1 && depth.padding == 0;
  const auto fills_tiles = [](Index channels) { return channels >= 24 && channels % kChannelStep == 0; };
  // A small map has much padding, which the direct form skips, and few patches to repay the weight's
  // transform.
  const Grid maps = p.window.outputs();
  const bool repays = std::min(maps.height, maps.width) >= (kLanes == 16 ? 8 : 4) &&
                      p.batch * patches_of(maps).size() >= 2 * kPatchesAtOnce &&
                      p.in_channels * p.out_channels <= 256 * 256;
  return is_flat && fits(p.window.height) && fits(p.window.width) && fills_tiles(p.in_channels) &&
         fills_tiles(p.out_channels) && repays;
}

}  // namespace

bool try_winograd_convolution(const Convolution& p) {
  if (!gains_from_winograd(p)) return false;
  thread_local PointBuffers scratch;
  const Index above = p.window.height.padding, before = p.window.width.padding;
  const Maps<const float> x{p.x.floats().data(), p.window.inputs(), p.in_channels, above, before};
  if (p.pass == Convolution::forward) {
    convolve_maps(p, x, {p.result.floats().data(), p.window.outputs(), p.out_channels}, scratch);
  } else if (p.pass == Convolution::backward_data) {
    convolve_maps(p, {p.y.floats().data(), p.window.outputs(), p.out_channels, 2 - above, 2 - before},
                  {p.result.floats().data(), x.grid, x.channels}, scratch);
  } else {
    sum_weight_gradient(p, x, {p.y.floats().data(), p.window.outputs(), p.out_channels}, scratch);
  }
  return true;
}

}  // namespace codistill::detail
