#pragma once

#include "codistill/data/loading/data_loader.hpp"
#include "codistill/data/loading/token_batches.hpp"
#include "codistill/data/row_store.hpp"

namespace codistill {

/// Cuts a language model's samples from running text.
///
/// In file order, sample i begins at token i · context, and the last may be short. When shuffling, each epoch
/// moves all samples by another offset, but never beyond the end of the sampler's part of the text.
class TextBatches final : public TokenBatches {
 public:
  TextBatches(const LoadedSet& set, const Sampler& sampler, Index max_rows);

  void seek(Index step) override;
  Index count_targets(Rows samples) const override;
  Batch gather(Rows samples, Rows before) override;

 private:
  /// The tokens that are its inputs. Each has the next as its target.
  Range inputs_of(Index sample) const;
  void read_text(Range tokens, std::int32_t* to);

  const LoadedSet& set_;
  const Sampler& sampler_;
  Index context_;
  Range part_;  ///< The tokens that may be inputs.
  Index offset_ = 0;
  HostRows two_rows_;  ///< Of a streamed set. A sample lies in at most two.
  std::shared_ptr<std::vector<std::int32_t>>
      texts_;  ///< [max_rows, context + 1], on their way to the device.
  RowStore<std::int32_t> store_;
  RowList in_order_;
  DeviceBuffer<std::int32_t> inputs_, targets_;
};

}  // namespace codistill
