#pragma once

#include "codistill/core/index.hpp"

namespace codistill {

/// The spatial axes of a sample. A signal has a depth and a height of 1, and an image a depth of 1.
struct Grid {
  Index depth = 1, height = 1, width = 1;

  /// From up to three extents.
  static Grid of(const Shape& extents) {
    const auto from_end = [&](std::size_t i) { return i < extents.size() ? extents.rbegin()[i] : 1; };
    return {from_end(2), from_end(1), from_end(0)};
  }
  constexpr Index size() const { return depth * height * width; }
};

/// How a convolution or a pooling moves along one axis. The names and the arithmetic are PyTorch's.
struct WindowAxis {
  Index input = 1, kernel = 1, stride = 1, padding = 0, dilation = 1;
  /// 0 if the window does not fit.
  Index output = std::max<Index>(0, (input + 2 * padding - dilation * (kernel - 1) - 1 + stride) / stride);

  /// Each input lies in exactly one window.
  constexpr bool tiles_input() const {
    return kernel == stride && padding == 0 && dilation == 1 && output * stride == input;
  }
};

/// A window that slides over samples [depth, height, width, channels]. Its positions are called taps.
struct Window {
  WindowAxis depth, height, width;

  constexpr Grid inputs() const { return {depth.input, height.input, width.input}; }
  constexpr Grid outputs() const { return {depth.output, height.output, width.output}; }
  constexpr Index taps() const { return depth.kernel * height.kernel * width.kernel; }
  constexpr bool tiles_input() const {
    return depth.tiles_input() && height.tiles_input() && width.tiles_input();
  }

  /// One value for each axis, as vendor libraries take them. An axis of depth that does nothing is left out.
  Shape each(Index WindowAxis::*member) const {
    const bool is_flat = depth.input == 1 && depth.kernel == 1 && depth.padding == 0;
    if (is_flat) return {height.*member, width.*member};
    return {depth.*member, height.*member, width.*member};
  }
};

}  // namespace codistill
