#pragma once

#include "codistill/compute/detail/sites.hpp"

// Loops down the columns of matrices [blocks, rows, width], for kernels that have a coefficient or a sum for
// each column. A GPU's thread keeps those in registers for many rows: loading them for each would cost more
// than the row.
namespace codistill::detail {

struct ColumnShape {
  Index blocks = 1, rows, width;
};

/// A strip's part of a tensor [blocks, width].
class ColumnValues {
 public:
  KOKKOS_FORCEINLINE_FUNCTION ColumnValues(const float* values, Index count) : memory_(values) {
    if constexpr (!kDeviceIsHost)
      zip(
          count, [&](Index i, float value) { copy_[i] = value; }, values);
  }
  KOKKOS_FORCEINLINE_FUNCTION float operator[](Index i) const {
    return kDeviceIsHost ? memory_[i] : copy_[i];
  }

 private:
  const float* memory_;
  float copy_[kPack];
};

/// Some neighbouring columns of some rows, all in one block. On a GPU the columns are at most a pack.
struct Strip {
  KOKKOS_FORCEINLINE_FUNCTION ColumnValues of_columns(const float* values) const {
    return {values + block * width + column, count};
  }
  /// The index of its first element in the matrices.
  KOKKOS_FORCEINLINE_FUNCTION Index start() const { return first_row * width + column; }

  /// body(row, i, tensors' elements...) for its i-th column in each of its rows, in order. The tensors are
  /// whole, and marked as for zip().
  template <class Body, class... Tensors>
  KOKKOS_FORCEINLINE_FUNCTION void for_each(const Body& body, Tensors... tensors) const {
    Index row = first_row;
    if constexpr (!kDeviceIsHost) {
      constexpr int kDepth = sizeof...(Tensors) == 1 ? 4 : 2;
      const bool is_wide = count == kPack && width % kPack == 0 && are_aligned((tensors + start())...);
      for (; is_wide && row + (kDepth - 1) * row_step < end_row; row += kDepth * row_step) {
        zip_packs<kDepth>([&](Index d, Index i, auto&... values) { body(row + d * row_step, i, values...); },
                          packs_of<kDepth>(tensors + (row * width + column), row_step * width)...);
      }
    }
    for (; row < end_row; row += row_step)
      zip(
          count, [&](Index i, auto&... values) { body(row, i, values...); },
          (tensors + (row * width + column))...);
  }

  Index block, width;
  Index first_row, end_row, row_step;  ///< Counted through the blocks.
  Index column, count;
};

template <class Body>
struct StripKernel {
  /// A CPU goes through the memory in order.
  KOKKOS_FORCEINLINE_FUNCTION void operator()(const Site& site) const {
    body(
        Strip{site.sample, shape.width, site.position, site.position + 1, 1, site.first_channel, site.count});
  }

  KOKKOS_FORCEINLINE_FUNCTION void operator()(Index item) const {
    const Index part = quotient(item, packs), block = shape.blocks > 1 ? part / parts : 0;
    const Index column = (item - part * packs) * kPack, first = block * shape.rows;
    const Range rows = Range{first, shape.rows}.block(part - block * parts, rows_of_part);
    body(Strip{block, shape.width, rows.first, rows.end(), 1, column, at_most(kPack, shape.width - column)});
  }

  Body body;
  ColumnShape shape;
  Index packs = divide_up(shape.width, kPack);
  /// More rows save loads of coefficients, but a small matrix must still give a GPU enough threads.
  Index rows_of_part = shape.blocks * shape.rows * packs < (1 << 20) ? 4 : 8;
  Index parts = divide_up(shape.rows, rows_of_part);  ///< Of a block.
};

/// body(strip) for Strips that cover the matrices.
template <class Body>
void for_each_strip(const char* label, ColumnShape shape, const Body& body) {
  const StripKernel<Body> kernel{body, shape};
  if constexpr (kDeviceIsHost) {
    for_each_site(label, {0, shape.blocks * shape.rows}, {1, 1, shape.rows}, shape.width, kernel);
  } else {
    launch(label, shape.blocks * kernel.parts * kernel.packs, kernel);
  }
}

}  // namespace codistill::detail
