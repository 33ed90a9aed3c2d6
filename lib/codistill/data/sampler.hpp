#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "codistill/data/row_selection.hpp"

namespace codistill {

/// The order for data that is streamed. The file's blocks are shuffled, as many as fill a window are read,
/// and its rows are shuffled. With zeros, all rows are shuffled as one.
struct BlockOrder {
  Index block_rows = 0;
  Index window_rows = 0;
};

/// Which rows a team trains on at each step. That is a function of the step, so there is no position to save.
class Sampler {
 public:
  /// The rows of some consecutive steps.
  struct Window {
    Range steps;
    std::vector<Index> rows;   ///< Ascending.
    std::vector<Index> order;  ///< Places in `rows`, batch after batch.

    bool has(Index step) const { return step >= steps.first && step < steps.end(); }
    /// The rows themselves in that order.
    std::vector<Index> rows_in_order() &&;
  };

  /// Without a seed, the rows come in file order.
  Sampler(RowSelection rows, Index batch_size, std::optional<std::uint64_t> seed, BlockOrder blocks = {});

  Window window_at(Index step) const;
  /// Some of a window's steps, with only their rows.
  Window part_of(const Window& window, Range steps) const;
  /// Where a step's batch is among the `rows` of these steps. The last of a pass may be short.
  Range batch_in(Range steps, Index rows, Index step) const {
    return Range{0, rows}.block(step - steps.first, batch_size_);
  }

 private:
  Range block(Index number) const { return Range{0, rows_.table_rows()}.block(number, block_rows_); }
  std::vector<Index> rows_at(Range places, Index pass) const;

  RowSelection rows_;
  Index batch_size_;
  std::optional<std::uint64_t> seed_;
  Index block_rows_;
  Index steps_in_pass_;
  Index windows_;
  std::vector<Index> rows_in_blocks_;
};

}  // namespace codistill
