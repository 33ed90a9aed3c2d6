#pragma once

#include <span>
#include <vector>

#include "codistill/compute/backends/lanes.hpp"

// The inner kernel of the CPU's own dense gemm and convolution. A tile of the result stays in registers while
// the products of any number of operands are added to it. The left operand is read where it lies.
namespace codistill::detail {

/// The widest result of gemm_tiles(): with six rows, all the registers that there are.
constexpr Index kPanelWidth = (kLanes == 16 ? 4 : 2) * kLanes;

/// A part of the sum along k: a[rows, k] · b[k, columns], as offsets from the operands of a Tiles.
struct Segment {
  Index a, b, k;
};

/// Lengthens the last segment instead, where this one continues it in both operands.
inline void append_segment(std::vector<Segment>& segments, Segment next, Index a_k_stride, Index b_stride) {
  Segment* last = segments.empty() ? nullptr : &segments.back();
  if (last != nullptr && last->a + last->k * a_k_stride == next.a && last->b + last->k * b_stride == next.b) {
    last->k += next.k;
  } else {
    segments.push_back(next);
  }
}

struct Tiles {
  Index rows, columns;
  const float* a;
  Index a_row_stride, a_k_stride;
  const float* b;  ///< Its rows must be readable up to a whole number of vectors.
  Index b_stride;
  float* c;
  Index c_stride;
  bool accumulate;
};

/// c = (or +=) the sum of the segments, of which there may be none.
void gemm_tiles(Tiles tiles, std::span<const Segment> segments);

/// How many rows gemm_tiles() takes at once.
constexpr Index tile_rows(Index columns) { return columns > kPanelWidth / 2 ? 6 : 8; }

/// A tile of one or two rows cannot hide the latency of an addition, so the last two share what is left.
constexpr Index rows_of_next_tile(Index left, Index most) {
  return left >= 2 * most ? most : left > most ? left / 2 : left;
}

constexpr Index in_whole_vectors(Index columns) { return divide_up(columns, kLanes) * kLanes; }

/// to[r, c] = from[r, c].
inline void copy_block(const float* from, Index from_stride, Index rows, Index columns, float* to,
                       Index to_stride) {
  for (Index r = 0; r < rows; ++r, from += from_stride, to += to_stride) {
    Index c = 0;
    for (; c + kLanes <= columns; c += kLanes) store_lanes(to + c, load_lanes(from + c));
    for (; c < columns; ++c) to[c] = from[c];
  }
}

/// Grows, and never shrinks, so that a step allocates nothing.
inline float* scratch_in(std::vector<Lanes>& scratch, Index floats) {
  scratch.resize(std::max<std::size_t>(scratch.size(), divide_up(floats, kLanes)));
  return reinterpret_cast<float*>(scratch.data());
}

}  // namespace codistill::detail
