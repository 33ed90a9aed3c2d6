#include "codistill/compute/augment.hpp"

#include "codistill/compute/detail/launch.hpp"
#include "codistill/compute/window.hpp"
#include "codistill/core/random.hpp"

namespace codistill {
namespace {

/// A sample is [planes, depth, height, width, channels], where the planes are the channels that come first.
template <class T>
struct AugmentKernel {
  /// A CPU's work item is a line of a sample, and a GPU's one position of it.
  KOKKOS_INLINE_FUNCTION void operator()(Index item) const {
    const Index line = detail::kDeviceIsHost ? item : item / grid.width;
    const Range positions = detail::kDeviceIsHost ? Range{0, grid.width} : Range{item % grid.width, 1};
    const Index lines = planes * grid.depth * grid.height;
    const Index row = line / lines;
    const Index plane = line % lines / (grid.depth * grid.height);
    const auto words =
        random_words(seed, Draw::augment, 0, static_cast<std::uint32_t>(step), first_row + row);
    const Index d =
        source(line / grid.height % grid.depth, grid.depth, spatial_axes > 2 ? move(words.v[0]) : 0);
    const Index h = source(line % grid.height, grid.height, spatial_axes > 1 ? move(words.v[1]) : 0);
    const Index move_w = move(words.v[2]);
    const bool is_mirrored = options.flips && (words.v[3] & 1) != 0;

    const Index line_size = grid.width * channels;
    const Index from = (rows[row] * lines + (plane * grid.depth + d) * grid.height + h) * line_size;
    const Index first_feature = line % lines * line_size;
    for (Index position = positions.first; position < positions.end(); ++position) {
      const Index w = source(is_mirrored ? grid.width - 1 - position : position, grid.width, move_w);
      for (Index c = 0; c < channels; ++c) {
        const float value = d < 0 || h < 0 || w < 0 ? 0 : static_cast<float>(table[from + w * channels + c]);
        const Index feature = first_feature + position * channels + c;
        out[line * line_size + position * channels + c] =
            scale == nullptr ? value : (value - offset[feature]) / scale[feature];
      }
    }
  }

  /// Uniform in ±shift.
  KOKKOS_FORCEINLINE_FUNCTION Index move(std::uint32_t word) const {
    return static_cast<Index>(word * static_cast<std::uint64_t>(2 * options.shift + 1) >> 32) - options.shift;
  }

  /// Where the value comes from, or -1 for a zero. A move is shorter than the axis.
  KOKKOS_FORCEINLINE_FUNCTION Index source(Index coordinate, Index extent, Index moved_by) const {
    const Index from = coordinate - moved_by;
    if (from >= 0 && from < extent) return from;
    return !options.wraps ? -1 : from < 0 ? from + extent : from - extent;
  }

  const T* table;
  const Index* rows;
  const float *offset, *scale;
  float* out;
  AugmentOptions options;
  std::uint64_t seed;
  Index step, first_row;
  Index planes;
  Grid grid;
  Index channels, spatial_axes;
};

template <class T>
void augment(const T* table, DeviceSpan<const Index> rows, const Augmentation& a, ConstFloats offset,
             ConstFloats scale, Floats out) {
  const Shape spatial = a.layout.spatial_shape();
  const Grid grid = Grid::of(spatial);
  const Index planes = a.layout.has_channels_first() ? a.layout.channels() : 1;
  detail::launch("gather and augment rows",
                 rows.size() * planes * grid.depth * grid.height * (detail::kDeviceIsHost ? 1 : grid.width),
                 AugmentKernel<T>{table,
                                  rows.data(),
                                  offset.data(),
                                  scale.empty() ? nullptr : scale.data(),
                                  out.data(),
                                  {a.shift, a.wraps, a.flips},
                                  a.seed,
                                  a.step,
                                  a.first_row,
                                  planes,
                                  grid,
                                  a.layout.channels() / planes,
                                  std::ssize(spatial)});
}

}  // namespace

void gather_augmented(DeviceSpan<const std::uint8_t> table, DeviceSpan<const Index> rows,
                      const Augmentation& augmentation, ConstFloats offset, ConstFloats scale, Floats out) {
  augment(table.data(), rows, augmentation, offset, scale, out);
}

void gather_augmented(ConstFloats table, DeviceSpan<const Index> rows, const Augmentation& augmentation,
                      ConstFloats offset, ConstFloats scale, Floats out) {
  augment(table.data(), rows, augmentation, offset, scale, out);
}

}  // namespace codistill
