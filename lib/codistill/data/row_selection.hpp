#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "codistill/core/index.hpp"
#include "codistill/core/pulse.hpp"

namespace codistill {

/// Some rows of a table. It takes a bit for each at most, where a list of them might not fit into memory.
class RowSelection {
 public:
  /// All of them.
  explicit RowSelection(Index rows = 0) : rows_(rows), size_(rows) {}
  explicit RowSelection(std::vector<bool> chosen);

  /// Those whose number is `part` modulo `parts`.
  RowSelection part(int part, int parts) const;

  Index size() const { return size_; }
  bool empty() const { return size_ == 0; }
  Index table_rows() const { return rows_; }
  bool contains(Index row) const { return !chosen_ || (*chosen_)[row]; }
  Index count_in(Range rows) const;
  /// In file order.
  std::vector<Index> list() const;

 private:
  Index rows_;
  Index size_;
  std::shared_ptr<const std::vector<bool>> chosen_;
};

struct RowSplit {
  RowSelection training;
  RowSelection validation;
};

/// Holds out `count` rows, chosen by the seed alone.
RowSplit hold_out(Index rows, Index count, std::uint64_t seed, Pulse& pulse);

}  // namespace codistill
