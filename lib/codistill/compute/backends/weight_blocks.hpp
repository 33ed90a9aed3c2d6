#pragma once

#include "codistill/compute/backends/tiles.hpp"
#include "codistill/compute/convolution.hpp"

// A convolution's weight stays in PyTorch's layout. The CPU's kernels take it, and give its gradient, in
// blocks [channel, tap, column] that fit the cache. The columns are the channels that a pass writes.
namespace codistill::detail {

inline void read_weight_block(const Convolution& p, Range channels, Range columns, float* block,
                              Index stride) {
  const Index taps = p.window.taps(), row = p.in_channels * taps;
  const float* weight = p.weight.floats().data();
  if (p.pass == Convolution::forward) {
    transpose(weight + columns.first * row + channels.first * taps, row, columns.count, channels.count * taps,
              block, stride);
    return;
  }
  for (Index out = channels.first; out < channels.end(); ++out, block += taps * stride) {
    const float* from = weight + out * row + columns.first * taps;
    // Each piece is too short for the CPU's prefetcher.
    for (Index i = 0; i < columns.count * taps; i += 16) __builtin_prefetch(from + 2 * row + i);
    transpose(from, taps, columns.count, taps, block, stride);
  }
}

/// Into the result of Convolution::backward_weight. Here the columns are output channels.
inline void write_weight_block(const Convolution& p, Range channels, Range columns, const float* block,
                               Index stride) {
  thread_local std::vector<Lanes> scratch;
  const Index taps = p.window.taps(), row = p.in_channels * taps, length = channels.count * taps;
  float* result = p.result.floats().data() + columns.first * row + channels.first * taps;
  float* transposed = p.accumulate ? scratch_in(scratch, columns.count * length) : result;
  const Index transposed_stride = p.accumulate ? length : row;
  // A few rows of the result at a time, which the CPU's prefetcher can follow.
  for (const Range few : Range{0, columns.count}.blocks(kLanes))
    transpose(block + few.first, stride, length, few.count, transposed + few.first * transposed_stride,
              transposed_stride);
  for (Index c = 0; p.accumulate && c < columns.count; ++c) {
    for (Index i = 0; i < length; ++i) result[c * row + i] += transposed[c * length + i];
  }
}

/// Returns false unless it is a 3×3 convolution of stride 1 for which Winograd's method is faster.
bool try_winograd_convolution(const Convolution& p);

}  // namespace codistill::detail
