#pragma once

#include "codistill/compute/detail/packs.hpp"
#include "codistill/compute/window.hpp"

// Loops over tensors [batch, depth, height, width, channels]. On a CPU the channels are the vector lanes. On
// a GPU, neighbouring threads take neighbouring packs of channels.
namespace codistill::detail {

/// For numbers that are not negative. The usual divisors need no division, which is slow.
KOKKOS_FORCEINLINE_FUNCTION Index quotient(Index value, Index divisor) {
  return divisor <= 2 ? value >> (divisor - 1) : value / divisor;
}

/// Some channels at one position of one sample.
struct Site {
  /// The most channels of a site, and so the size of a body's local arrays.
  static constexpr Index kChannels = kDeviceIsHost ? 32 : kPack;
  static constexpr std::size_t kAlignment = kDeviceIsHost ? 64 : 8;  ///< Of those arrays.

  Index position;  ///< Counted through the batch.
  Index sample, d, h, w;
  Index first_channel, count;

  /// A position on this grid, as yet without channels.
  KOKKOS_FORCEINLINE_FUNCTION static Site at(Grid grid, Index position) {
    const Index line = quotient(position, grid.width);
    const Index plane = quotient(line, grid.height);
    const Index sample = quotient(plane, grid.depth);
    return {position,
            sample,
            plane - sample * grid.depth,
            line - plane * grid.height,
            position - line * grid.width,
            0,
            0};
  }

  /// To the next position.
  KOKKOS_FORCEINLINE_FUNCTION void advance(Grid grid) {
    ++position;
    if (++w < grid.width) return;
    w = 0;
    if (++h < grid.height) return;
    h = 0;
    if (++d < grid.depth) return;
    d = 0;
    ++sample;
  }

  /// body(i, tensors[i]...) for the i-th of its channels, as zip() does it.
  template <class Body, class... Tensors>
  KOKKOS_FORCEINLINE_FUNCTION void for_each(const Body& body, Tensors... tensors) const {
    zip(count, body, tensors...);
  }

  /// On a CPU, starts to load the channels that lie some lines of an image after `values`. Its own prefetcher
  /// falls behind a loop that alternates between lines or between tensors.
  template <class T>
  KOKKOS_FORCEINLINE_FUNCTION static void prefetch_after([[maybe_unused]] const T* values,
                                                         [[maybe_unused]] Index ahead = 2048) {
#if !defined(__CUDA_ARCH__)
    constexpr Index kCacheLine = 64 / sizeof(T);
    for (Index i = 0; i < kChannels; i += kCacheLine) __builtin_prefetch(values + ahead + i, 0, 2);
#endif
  }

  /// to[i] = (or +=) value(i, inputs[i]...).
  template <class T, class Value, class... Inputs>
  KOKKOS_FORCEINLINE_FUNCTION void store(T* to, bool accumulate, const Value& value,
                                         const Inputs*... inputs) const {
    if (accumulate) {
      for_each([&](Index i, T& sum, const Inputs&... x) { sum = sum + value(i, x...); }, to, inputs...);
    } else {
      for_each([&](Index i, T& result, const Inputs&... x) { result = value(i, x...); }, written(to),
               inputs...);
    }
  }
};

// A type and not a lambda, because nvcc allows no lambda's first capture inside `if constexpr`.
template <class Body, bool IsHot>
struct SiteKernel {
  /// Flattened, because a loop that calls a lambda is not vectorised.
  __attribute__((flatten)) KOKKOS_INLINE_FUNCTION void operator()(Index item) const {
    if constexpr (kDeviceIsHost) {
      const SiteKernel local = *this;
      const Range own = positions.block(item, run);
      for (Site site = Site::at(grid, own.first); site.position < own.end(); site.advance(local.grid)) {
        for (site.first_channel = 0; site.first_channel < local.channels; site.first_channel += site.count) {
          // With a count that the compiler knows, the loops over it unroll, and the body's arrays are
          // registers.
          const Index left = local.channels - site.first_channel;
          if (left >= Site::kChannels) {
            site.count = Site::kChannels;
            local.body(site);
          } else if (IsHot && left == 24) {
            site.count = 24;
            local.body(site);
          } else if (IsHot && left == 16) {
            site.count = 16;
            local.body(site);
          } else {
            site.count = left;
            local.body(site);
          }
        }
      }
    } else {
      const Index packs = divide_up(channels, kPack), position = quotient(item, packs);
      Site site = Site::at(grid, positions.first + position);
      site.first_channel = (item - position * packs) * kPack;
      site.count = at_most(kPack, channels - site.first_channel);
      body(site);
    }
  }

  Body body;
  Range positions;
  Grid grid;
  Index channels;
  Index run;  ///< The positions of one work item on a CPU.
};

/// body(site) for all channels at these positions of a batch. A hot kernel is also compiled for the usual
/// remainders of channels, which is faster there, but takes twice as long to build.
template <bool IsHot = false, class Body>
void for_each_site(const char* label, Range positions, Grid grid, Index channels, const Body& body) {
  const Index run = std::clamp<Index>(positions.count / 256, 1, 256);
  launch(label,
         kDeviceIsHost ? divide_up(positions.count, run) : positions.count * divide_up(channels, kPack),
         SiteKernel<Body, IsHot>{body, positions, grid, channels, run});
}

/// visit(tap, input position) for the window at this site of the output, in order, less its padding.
template <class Visit>
KOKKOS_FORCEINLINE_FUNCTION void for_each_input(const Window& window, const Site& site, const Visit& visit) {
  const auto along = [](const WindowAxis& axis, Index output, const auto& inner) {
    Index input = output * axis.stride - axis.padding;
    for (Index tap = 0; tap < axis.kernel && input < axis.input; ++tap, input += axis.dilation) {
      if (input >= 0) inner(tap, input);
    }
  };
  const WindowAxis &depth = window.depth, &height = window.height, &width = window.width;
  along(depth, site.d, [&](Index tap_d, Index d) {
    along(height, site.h, [&](Index tap_h, Index h) {
      const Index first_tap = (tap_d * height.kernel + tap_h) * width.kernel;
      const Index line = ((site.sample * depth.input + d) * height.input + h) * width.input;
      along(width, site.w, [&](Index tap_w, Index w) { visit(first_tap + tap_w, line + w); });
    });
  });
}

/// visit(tap, output position) for each window that covers this site of the input.
template <class Visit>
KOKKOS_FORCEINLINE_FUNCTION void for_each_output(const Window& window, const Site& site, const Visit& visit) {
  const auto along = [](const WindowAxis& axis, Index input, const auto& inner) {
    const Index last = quotient(input + axis.padding, axis.stride);
    for (Index output = last < axis.output ? last : axis.output - 1; output >= 0; --output) {
      const Index offset = input + axis.padding - output * axis.stride;
      const Index tap = quotient(offset, axis.dilation);
      if (tap >= axis.kernel) break;
      if (tap * axis.dilation == offset) inner(tap, output);
    }
  };
  const WindowAxis &depth = window.depth, &height = window.height, &width = window.width;
  along(depth, site.d, [&](Index tap_d, Index d) {
    along(height, site.h, [&](Index tap_h, Index h) {
      const Index first_tap = (tap_d * height.kernel + tap_h) * width.kernel;
      const Index line = ((site.sample * depth.output + d) * height.output + h) * width.output;
      along(width, site.w, [&](Index tap_w, Index w) { visit(first_tap + tap_w, line + w); });
    });
  });
}

}  // namespace codistill::detail
