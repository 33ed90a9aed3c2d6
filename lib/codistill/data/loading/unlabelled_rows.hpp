#pragma once

#include "codistill/data/loading/data_loader.hpp"

namespace codistill {

/// Gives each labelled row of a batch an unlabelled one. It runs through its set again and again, in a new
/// order each time unless the labelled rows come in file order.
///
/// The two kinds alternate. A rank's rows are then consecutive in the team's batch, as dropout and
/// --reproducible need.
class UnlabelledRows {
 public:
  /// `max_rows` bounds the labelled rows of one call. The set and the sampler must outlive it.
  UnlabelledRows(const LoadedSet& set, const Sampler& labelled, Index input_size, Index max_rows,
                 Augmentation augmentation);

  /// `batch` has the labelled rows from `first` on of this step. Valid until the next call.
  Batch interleave(Batch batch, Index step, Index first);

 private:
  const Sampler& labelled_;
  Index input_size_;
  DataLoader loader_;
  TypedBuffer inputs_;  ///< [2 * max_rows, input_size]
};

}  // namespace codistill
