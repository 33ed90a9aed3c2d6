#pragma once

#include <mutex>

#include "codistill/data/host_rows.hpp"
#include "codistill/data/labels.hpp"

namespace codistill {

/// Reads a table's rows as a model needs them, with classes for labels. Any thread may use it.
class RowReader {
 public:
  RowReader(std::shared_ptr<Table> table, const ClassList& classes);

  /// Without memory so far.
  HostRows room_for(Index rows) const { return {*table_, coder_ ? Task::classify : Task::regress, rows}; }

  /// Into the rows of `to` from `first` on.
  void read(Range rows, const HostRows& to, Index first);
  /// The same for ascending rows with gaps. It reads across small ones.
  void read(std::span<const Index> rows, const HostRows& to, Index first);
  /// Throws for NaN or infinity among the features that read(rows, in, 0) has left.
  void require_finite_features(Range rows, const HostRows& in);

  /// As many rows as stay in the processor's cache.
  Index rows_in_a_piece() const;

 private:
  void read_run(Range rows, const HostRows& to, Index first);

  std::mutex mutex_;
  std::shared_ptr<Table> table_;
  std::optional<LabelCoder> coder_;
  std::vector<double> labels_;
  HostRows with_gaps_;
};

}  // namespace codistill
