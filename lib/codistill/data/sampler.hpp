#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "codistill/core/index.hpp"

namespace codistill {

/// Some rows of a table. It takes a bit for each at most, where a list of them might not fit into memory.
class RowSelection {
 public:
  /// All of them.
  explicit RowSelection(Index rows = 0) : RowSelection(rows, {0, rows}) {}
  RowSelection(Index rows, Range consecutive) : rows_(rows), size_(consecutive.count), span_(consecutive) {}
  explicit RowSelection(std::vector<bool> chosen);

  /// Those whose number is `part` modulo `parts`.
  RowSelection part(int part, int parts) const;

  Index size() const { return size_; }
  bool empty() const { return size_ == 0; }
  Index table_rows() const { return rows_; }
  /// They all lie within it.
  Range span() const { return span_; }
  bool contains(Index row) const { return chosen_ ? (*chosen_)[row] : span_.contains(row); }
  Index count_in(Range rows) const;
  /// In file order.
  std::vector<Index> list() const;

 private:
  Index rows_;
  Index size_;
  Range span_;
  std::shared_ptr<const std::vector<bool>> chosen_;
};

struct RowSplit {
  RowSelection training;
  RowSelection validation;
};

/// Holds out `count` rows, chosen by the seed alone.
RowSplit hold_out(Index rows, Index count, std::uint64_t seed);

/// Holds out the last `count` rows.
inline RowSplit hold_out_end(Index rows, Index count) {
  return {{rows, {0, rows - count}}, {rows, {rows - count, count}}};
}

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
    std::vector<Index> order;  ///< Indices in `rows`, batch after batch.

    /// The rows themselves in that order.
    std::vector<Index> rows_in_order() &&;
  };

  /// Without a seed, the rows come in file order.
  Sampler(RowSelection rows, Index batch_size, std::optional<std::uint64_t> seed, BlockOrder blocks = {});

  Index rows() const { return rows_.size(); }
  Range span() const { return rows_.span(); }
  std::optional<std::uint64_t> seed() const { return seed_; }
  Index batch_size() const { return batch_size_; }
  Index steps_per_epoch() const { return steps_per_epoch_; }
  Index max_window_rows() const {
    return std::min(rows(), divide_up(steps_per_epoch_, windows_) * batch_size_);
  }

  Window window_at(Index step) const;
  /// Some of a window's steps, with only their rows.
  Window part_of(const Window& window, Range steps) const;
  /// Where a step's batch is among the `rows` of these steps. The last of an epoch may be short.
  Range batch_in(Range steps, Index rows, Index step) const {
    return Range{0, rows}.block(step - steps.first, batch_size_);
  }

 private:
  Range block(Index number) const { return Range{0, rows_.table_rows()}.block(number, block_rows_); }
  std::vector<Index> rows_at(Range positions, Index epoch) const;

  RowSelection rows_;
  Index batch_size_;
  std::optional<std::uint64_t> seed_;
  Index block_rows_;
  Index steps_per_epoch_;
  Index windows_;
  std::vector<Index> rows_in_blocks_;
};

}  // namespace codistill
