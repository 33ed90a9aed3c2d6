#pragma once

#include "codistill/data/batch_reader.hpp"
#include "codistill/train/loading/training_data.hpp"

namespace codistill {

/// The test or validation rows in blocks, from memory or from their file.
class ScoredRows {
 public:
  /// Without rows, there need be no set.
  ScoredRows(const std::optional<LoadedSet>& set, const RowSelection& rows,
             const Normalization& normalization, Index block_rows);

  Index size() const { return rows_.size(); }
  bool empty() const { return rows_.empty(); }
  Index blocks() const { return divide_up(size(), block_rows_); }
  /// Valid until the next call.
  Batch block(Index number, const BatchRoom& room);

 private:
  RowSelection rows_;
  Index block_rows_;
  const Dataset* in_memory_ = nullptr;
  RowList list_;
  std::optional<BatchReader> reader_;
  std::vector<Index> first_rows_;  ///< Of each block, in the file.
};

}  // namespace codistill
