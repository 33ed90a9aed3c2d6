#include "codistill/train/loading/scored_rows.hpp"

namespace codistill {

ScoredRows::ScoredRows(const std::optional<LoadedSet>& set, const RowSelection& rows,
                       const Normalization& normalization, Index block_rows)
    : rows_(rows), block_rows_(block_rows) {
  if (empty()) return;
  if (set->in_memory) {
    in_memory_ = &*set->in_memory;
    list_.assign(rows.list());
    return;
  }
  reader_.emplace(set->streamed, normalization, std::min(block_rows, size()));
  for (Index row = 0, place = 0; row < rows.table_rows(); ++row) {
    if (rows.contains(row) && place++ % block_rows == 0) first_rows_.push_back(row);
  }
}

Batch ScoredRows::block(Index number, const BatchRoom& room) {
  const Range places = Range{0, size()}.block(number, block_rows_);
  if (in_memory_ != nullptr) return in_memory_->gather(list_.all().window(places), room);
  std::vector<Index> rows;
  for (Index row = first_rows_[number]; std::ssize(rows) < places.count; ++row) {
    if (rows_.contains(row)) rows.push_back(row);
  }
  return reader_->read(rows);
}

}  // namespace codistill
