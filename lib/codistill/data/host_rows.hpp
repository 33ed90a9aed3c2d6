#pragma once

#include <memory>

#include "codistill/data/label_form.hpp"

namespace codistill {

/// How many rows there are, and what each has.
struct RowFormat {
  RowFormat() = default;
  RowFormat(const Schema& schema, const LabelForm& labels, Index capacity);

  Index label_bytes() const { return 4 * (classes + targets); }
  Index feature_bytes() const { return width * (holds_bytes ? 1 : 4); }
  Index row_bytes() const { return feature_bytes() + label_bytes() + (has_weights ? 4 : 0); }

  Index rows = 0;
  Index width = 0;
  bool holds_bytes = false;
  Index classes = 0, targets = 0;  ///< In each row.
  bool has_weights = false;
};

/// Rows in host memory: all their features, then their classes or targets, and then any weights. Copies share
/// it. It has no memory at first.
struct HostRows : RowFormat {
  using RowFormat::RowFormat;

  Index bytes() const { return labels_offset() + rows * (row_bytes() - feature_bytes()); }
  /// Gives it memory that only this process sees.
  void allocate();

  Destination features_at(Index row) const;
  std::int32_t* classes_at(Index row) const { return static_cast<std::int32_t*>(labels_at(row)); }
  float* targets_at(Index row) const { return static_cast<float*>(labels_at(row)); }
  float* weight_at(Index row) const { return static_cast<float*>(labels_at(rows)) + row; }
  /// How many of these classes or targets of a row count.
  Index count_labels(Index row, Range some) const;
  void copy_row(Index row, const HostRows& to, Index to_row) const;

  std::shared_ptr<void> memory;

 private:
  Index labels_offset() const { return divide_up(rows * feature_bytes(), 64) * 64; }
  void* labels_at(Index row) const {
    return static_cast<std::byte*>(memory.get()) + labels_offset() + row * label_bytes();
  }
};

}  // namespace codistill
