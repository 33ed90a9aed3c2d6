#pragma once

#include <mutex>

#include "codistill/data/data_spec.hpp"
#include "codistill/data/host_rows.hpp"
#include "codistill/data/labels.hpp"
#include "codistill/data/sampler.hpp"

namespace codistill {

/// Reads a table's rows as a model needs them, with classes for labels. Any thread may use it.
class RowReader {
 public:
  /// For a table whose features have been checked, or will be.
  RowReader(std::shared_ptr<Table> table, const DataSpec& spec);
  /// For new rows. It throws unless the table suits the model, and checks each row that it reads.
  static std::shared_ptr<RowReader> checking(const std::shared_ptr<Table>& table, const DataSpec& spec);

  /// Without memory so far.
  HostRows buffer_for(Index rows) const { return {*table_, form_, rows}; }

  /// Into the rows of `to` from `first` on.
  void read(Range rows, const HostRows& to, Index first);
  /// The same for ascending rows with gaps. It reads across small ones.
  void read(std::span<const Index> rows, const HostRows& to, Index first);
  /// As many rows as stay in the CPU's cache.
  Index rows_in_a_piece() const;

 private:
  void read_run(Range rows, const HostRows& to, Index first);
  void check_features(Range rows, const float* features) const;
  void require_whole_samples(Range rows, const HostRows& to, Index first) const;

  std::mutex mutex_;
  std::shared_ptr<Table> table_;
  LabelForm form_;
  std::optional<float> unmasked_label_;  ///< What an own loss would get for an ignored label, and count.
  Index index_limit_;
  TargetScaling targets_;
  std::optional<LabelCoder> coder_;
  std::vector<double> labels_;
  HostRows with_gaps_;
  bool checks_features_ = false;
  bool needs_byte_values_ = false;
};

struct ScanResult {
  /// A hash of the contents, which stays the same when the file moves or changes its format.
  std::uint64_t fingerprint = 0;
  std::vector<double> moments;
};

/// Reads and checks every row once, with the table's reader. It keeps them if `keep` has memory, and adds up
/// the moments of the `measured` ones, if any.
ScanResult scan_table(const std::shared_ptr<Table>& table, RowReader& reader, const HostRows& keep,
                      const RowSelection& measured, Index share_min_rows);

}  // namespace codistill
