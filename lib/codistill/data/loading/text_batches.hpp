#pragma once

#include "codistill/data/loading/data_loader.hpp"
#include "codistill/data/row_store.hpp"

namespace codistill {

/// Cuts a language model's samples from a table of tokens. They are few bytes for much arithmetic, so they
/// stay on the host, and each rank reads those of a streamed set when it needs them.
///
/// In file order, sample i begins at token i · context, and the last may be short. When shuffling, each epoch
/// moves all samples by another offset, but never beyond the end of the sampler's part of the text.
class TextBatches {
 public:
  TextBatches(const LoadedSet& set, const Sampler& sampler, Index max_rows);

  void seek(Index step);
  Index count_targets(Rows samples) const;
  /// Valid until the next call.
  Batch gather(Rows samples);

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
