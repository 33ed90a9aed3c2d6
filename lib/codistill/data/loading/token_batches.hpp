#pragma once

#include "codistill/compute/batch.hpp"
#include "codistill/data/row_list.hpp"

namespace codistill {

/// A language model's batches. Tokens are few bytes for much arithmetic, so they stay on the host or in their
/// file, and each rank reads those that it needs.
class TokenBatches {
 public:
  virtual ~TokenBatches() = default;

  virtual void seek(Index /*step*/) {}
  virtual Index count_targets(Rows samples) const = 0;
  /// `before` are the samples that precede them in the team's batch. Valid until the next call.
  virtual Batch gather(Rows samples, Rows before) = 0;
};

}  // namespace codistill
