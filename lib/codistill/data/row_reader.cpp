#include "codistill/data/row_reader.hpp"

namespace codistill {

RowReader::RowReader(std::shared_ptr<Table> table, const ClassList& classes) : table_(std::move(table)) {
  if (classes.empty()) {
    require_quantities(*table_);
  } else {
    coder_.emplace(*table_, classes);
  }
}

Index RowReader::rows_in_a_piece() const {
  return std::max<Index>(1, (1 << 20) / (table_->feature_bytes() + 8 * table_->label_width));
}

void RowReader::read(Range rows, const HostRows& to, Index first) {
  const std::lock_guard lock(mutex_);
  read_run(rows, to, first);
}

void RowReader::read(std::span<const Index> rows, const HostRows& to, Index first) {
  const Index widest_step = 1 + (32 << 10) / to.row_bytes();
  const Index most = rows_in_a_piece();
  for (Index start = 0, end = 0; start < std::ssize(rows); start = end) {
    for (++end; end < std::ssize(rows); ++end) {
      if (rows[end] - rows[end - 1] > widest_step || rows[end] - rows[start] >= most) break;
    }
    const Range run{rows[start], rows[end - 1] + 1 - rows[start]};
    const std::lock_guard lock(mutex_);
    if (run.count == end - start) {
      read_run(run, to, first + start);
      continue;
    }
    if (with_gaps_.rows == 0) {
      with_gaps_ = room_for(most);
      with_gaps_.allocate();
    }
    read_run(run, with_gaps_, 0);
    for (Index i = start; i < end; ++i) with_gaps_.copy_row(rows[i] - run.first, to, first + i);
  }
}

void RowReader::read_run(Range rows, const HostRows& to, Index first) {
  table_->read_features(rows, to.features_at(first));
  if (table_->label_width == 0) return;
  labels_.resize(rows.count * table_->label_width);
  table_->read_labels(rows, labels_.data());
  require_finite(labels_, rows, *table_);
  if (coder_) {
    coder_->encode(rows, labels_, to.classes_at(first));
  } else {
    std::copy(labels_.begin(), labels_.end(), to.targets_at(first));
  }
}

void RowReader::require_finite_features(Range rows, const HostRows& in) {
  if (in.holds_bytes) return;
  const std::lock_guard lock(mutex_);
  require_finite(std::span<const float>(std::get<float*>(in.features_at(0)), rows.count * in.width), rows,
                 *table_);
}

}  // namespace codistill
