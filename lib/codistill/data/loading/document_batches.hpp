#pragma once

#include "codistill/data/formats/tokens/documents.hpp"
#include "codistill/data/loading/token_batches.hpp"
#include "codistill/data/row_store.hpp"

namespace codistill {

/// Packs the rows of a DocumentTable side by side, without padding.
class DocumentBatches final : public TokenBatches {
 public:
  /// The table and the sampler must outlive it.
  DocumentBatches(DocumentTable& table, Index max_rows);

  Index count_targets(Rows samples) const override;
  Batch gather(Rows samples, Rows before) override;

 private:
  DocumentTable& table_;
  Index capacity_;  ///< In tokens.
  /// The inputs [capacity], the targets [capacity] and the starts [max_rows + 1]. They travel as one row.
  std::shared_ptr<std::vector<std::int32_t>> on_host_;
  RowStore<std::int32_t> store_;
  RowList only_row_;
  DeviceBuffer<std::int32_t> on_device_;
};

}  // namespace codistill
