#pragma once

#include "codistill/data/dataset.hpp"
#include "codistill/data/encoding.hpp"
#include "codistill/data/row_reader.hpp"

namespace codistill {

/// Batches straight from a table, in the memory of one. Each is valid until the next.
class BatchReader {
 public:
  /// Throws unless the table suits the model that the encoding belongs to.
  BatchReader(const std::shared_ptr<Table>& table, const Encoding& encoding,
              const Normalization& normalization, Index most_rows);
  /// For a table that has been checked as a whole.
  BatchReader(std::shared_ptr<RowReader> reader, const Normalization& normalization, Index most_rows);

  /// Throws for values that are not finite, and for labels that are no class.
  Batch read(Range rows);
  /// Ascending rows of a table that has been checked.
  Batch read(std::span<const Index> rows);

 private:
  void require_byte_values(Range rows) const;

  std::shared_ptr<Table> stands_in_for_bytes_;
  std::shared_ptr<RowReader> reader_;
  HostRows on_host_;
  Dataset dataset_;
  RowList in_order_;
  BatchRoom room_;
};

}  // namespace codistill
