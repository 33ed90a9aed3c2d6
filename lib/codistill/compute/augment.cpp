#include "codistill/compute/augment.hpp"

#include <cmath>

#include "codistill/compute/batch.hpp"
#include "codistill/compute/detail/launch.hpp"
#include "codistill/compute/window.hpp"
#include "codistill/core/random.hpp"

namespace codistill {
namespace {

/// How far one sample moves along its depth, height and width, before any mirroring.
struct Move {
  Index depth = 0, height = 0, width = 0;
  bool is_mirrored = false;
};

struct Mover {
  explicit Mover(const Augmentation& a)
      : options(a),
        seed(a.seed),
        step(a.step),
        first_row(a.first_row),
        spatial_axes(std::ssize(a.inputs.front().layout.spatial_shape())) {}

  KOKKOS_FORCEINLINE_FUNCTION Move move_of(Index row) const {
    const auto words =
        random_words(seed, Draw::augment, 0, static_cast<std::uint32_t>(step), first_row + row);
    return {spatial_axes > 2 ? distance(words.v[0]) : 0, spatial_axes > 1 ? distance(words.v[1]) : 0,
            distance(words.v[2]), options.flips && (words.v[3] & 1) != 0};
  }

  /// Uniform in ±shift.
  KOKKOS_FORCEINLINE_FUNCTION Index distance(std::uint32_t word) const {
    return static_cast<Index>(word * static_cast<std::uint64_t>(2 * options.shift + 1) >> 32) - options.shift;
  }

  /// Where the value comes from, or -1 from outside. A move is shorter than the axis.
  KOKKOS_FORCEINLINE_FUNCTION Index source(Index coordinate, Index extent, Index moved_by) const {
    const Index from = coordinate - moved_by;
    if (from >= 0 && from < extent) return from;
    return !options.wraps ? -1 : from < 0 ? from + extent : from - extent;
  }

  AugmentOptions options;
  std::uint64_t seed;
  Index step, first_row, spatial_axes;
};

/// Values as [planes, depth, height, width, channels], where the planes are the channels that come first.
struct Planes {
  explicit Planes(const SampleLayout& layout)
      : planes(layout.has_channels_first() ? layout.channels() : 1),
        grid(Grid::of(layout.spatial_shape())),
        channels(layout.channels() / planes) {}

  Index planes;
  Grid grid;
  Index channels;
};

template <class T, class Out>
struct AugmentKernel : Mover, Planes {
  /// A CPU's work item is a line of a sample, and a GPU's one position of it.
  KOKKOS_INLINE_FUNCTION void operator()(Index item) const {
    const Index line = detail::kDeviceIsHost ? item : item / grid.width;
    const Range positions = detail::kDeviceIsHost ? Range{0, grid.width} : Range{item % grid.width, 1};
    const Index lines = planes * grid.depth * grid.height;
    const Index row = line / lines;
    const Index plane = line % lines / (grid.depth * grid.height);
    const Move move = move_of(row);
    const Index d = source(line / grid.height % grid.depth, grid.depth, move.depth);
    const Index h = source(line % grid.height, grid.height, move.height);

    const Index line_size = grid.width * channels;
    const Index from =
        rows[row] * row_width + first_column + ((plane * grid.depth + d) * grid.height + h) * line_size;
    const Index first_feature = first_column + line % lines * line_size;
    for (Index position = positions.first; position < positions.end(); ++position) {
      const Index w = source(move.is_mirrored ? grid.width - 1 - position : position, grid.width, move.width);
      for (Index c = 0; c < channels; ++c) {
        const Out value =
            d < 0 || h < 0 || w < 0 ? outside : static_cast<Out>(table[from + w * channels + c]);
        const Index feature = first_feature + position * channels + c;
        out[row * row_width + feature] =
            scale == nullptr
                ? value
                : static_cast<Out>((static_cast<float>(value) - offset[feature]) / scale[feature]);
      }
    }
  }

  const T* table;
  const Index* rows;
  Index row_width, first_column;
  const float *offset, *scale;
  Out outside;
  Out* out;
};

template <class T, class Out>
void move_columns(const T* table, DeviceSpan<const Index> rows, Index width, const Augmentation& augmentation,
                  const RowPart& columns, ConstFloats offset, ConstFloats scale, Out outside, Out* out) {
  const Planes shape(columns.layout);
  const Grid& grid = shape.grid;
  detail::launch(
      "gather and augment rows",
      rows.size() * shape.planes * grid.depth * grid.height * (detail::kDeviceIsHost ? 1 : grid.width),
      AugmentKernel<T, Out>{Mover(augmentation), shape, table, rows.data(), width, columns.first,
                            offset.data(), scale.empty() ? nullptr : scale.data(), outside, out});
}

template <class T>
void augment(DeviceSpan<const T> table, DeviceSpan<const Index> rows, Index width,
             const Augmentation& augmentation, ConstFloats offset, ConstFloats scale, Floats out) {
  Index moved = 0;
  for (const RowPart& columns : augmentation.inputs) moved += element_count(columns.layout.shape);
  if (moved < width) gather_rows(table, rows, width, offset, scale, out);
  for (const RowPart& columns : augmentation.inputs)
    move_columns(table.data(), rows, width, augmentation, columns, offset, scale, 0.0F, out.data());
}

template <class T>
void move_labels(const T* table, DeviceSpan<const Index> rows, const Augmentation& augmentation, T outside,
                 T* out) {
  const SampleLayout& layout = augmentation.labels.value();
  move_columns(table, rows, element_count(layout.shape), augmentation, {layout}, {}, {}, outside, out);
}

}  // namespace

void gather_augmented(DeviceSpan<const std::uint8_t> table, DeviceSpan<const Index> rows, Index width,
                      const Augmentation& augmentation, ConstFloats offset, ConstFloats scale, Floats out) {
  augment(table, rows, width, augmentation, offset, scale, out);
}

void gather_augmented(ConstFloats table, DeviceSpan<const Index> rows, Index width,
                      const Augmentation& augmentation, ConstFloats offset, ConstFloats scale, Floats out) {
  augment(table, rows, width, augmentation, offset, scale, out);
}

void gather_moved_labels(DeviceSpan<const std::int32_t> table, DeviceSpan<const Index> rows,
                         const Augmentation& augmentation, DeviceSpan<std::int32_t> out) {
  move_labels(table.data(), rows, augmentation, kNoTarget, out.data());
}

void gather_moved_labels(ConstFloats table, DeviceSpan<const Index> rows, const Augmentation& augmentation,
                         Floats out) {
  move_labels(table.data(), rows, augmentation, NAN, out.data());
}

void for_each_kept_run(const Augmentation& augmentation, Index row, const std::function<void(Range)>& visit) {
  const auto [planes, grid, channels] = Planes(augmentation.labels.value());
  const Move move = augmentation.wraps ? Move() : Mover(augmentation).move_of(row);
  const auto kept = [](Index extent, Index moved_by) {
    return Range{-moved_by, extent}.overlap({0, extent});
  };
  const Range depths = kept(grid.depth, move.depth), heights = kept(grid.height, move.height),
              widths = kept(grid.width, move.width);
  for (Index plane = 0; plane < planes; ++plane) {
    for (Index d = depths.first; d < depths.end(); ++d) {
      for (Index h = heights.first; h < heights.end(); ++h) {
        const Index line = (plane * grid.depth + d) * grid.height + h;
        visit({(line * grid.width + widths.first) * channels, widths.count * channels});
      }
    }
  }
}

}  // namespace codistill
