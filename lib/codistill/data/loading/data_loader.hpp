#pragma once

#include "codistill/comm/group.hpp"
#include "codistill/data/dataset.hpp"
#include "codistill/data/loading/token_batches.hpp"
#include "codistill/data/sampler.hpp"

namespace codistill {

class DocumentTable;
class Prefetcher;
class RowReader;

/// A language model's data, as a table of tokens.
struct LoadedText {
  TokenFormat format;
  Index tokens = 0;
  HostRows rows;  ///< Unless they are streamed.
  std::shared_ptr<DocumentTable> documents =
      {};  ///< Takes the place of those two, unless it is running text.
};

/// The rows of a data set, either in memory or still in their file.
struct LoadedSet {
  Index rows = 0;
  Normalization normalization;
  std::optional<Dataset> in_memory;
  std::shared_ptr<RowReader> streamed;
  LoadedText text = {};  ///< With a format, it takes the place of `in_memory`.
  Index positions = 1;   ///< Classes in a row that is no text.

  LabelWeights label_weights = {};

  /// The tokens that have a target in these rows of a text, when they are read in file order.
  Range targets_in(Range samples) const {
    return Range{samples.first * text.format.context, samples.count * text.format.context}.overlap(
        {0, text.tokens - 1});
  }
};

/// How the ranks of one node read a streamed set ahead of training.
struct PrefetchOptions {
  Group ranks;      ///< They share the rows, and all go to the same steps.
  Index slot_rows;  ///< In each of two buffers.
  bool in_background;
};

/// Batches on the device, for training, evaluation and prediction. `max_rows` bounds one call of batch().
class DataLoader {
 public:
  /// Without `prefetch`, a streamed set is read when it is needed. The set must outlive the loader.
  DataLoader(const LoadedSet& set, Sampler sampler, Index max_rows,
             const std::optional<PrefetchOptions>& prefetch = {}, Augmentation augmentation = {});
  /// These rows in file order, `batch_size` at each step.
  DataLoader(const LoadedSet& set, const RowSelection& rows, Index batch_size, Index max_rows);
  ~DataLoader();

  const Sampler& sampler() const { return sampler_; }

  /// Goes to any step, and returns the number of rows in its batch.
  Index seek(Index step);
  /// What the loss of that batch is the mean over.
  LabelCount count_labels();
  /// Some rows of that batch, by their index in it. Valid until the next call.
  Batch batch(Range rows);

  /// Where each of the sampler's steps is one row: the rows of some of these steps, from the first on. They
  /// are augmented as if they stood at `index` in the batch of `step`.
  Batch consecutive(Range steps, Index step, Index index);

 private:
  Batch gather(Rows rows, Index index);

  const LoadedSet& set_;
  Sampler sampler_;
  Augmentation augmentation_;
  std::unique_ptr<Prefetcher> prefetcher_;
  std::unique_ptr<TokenBatches> text_;
  HostRows read_rows_;  ///< One window of a set that is read when needed.
  std::optional<Dataset> read_dataset_;
  const Dataset* dataset_;
  BatchBuffers buffers_;
  Range steps_;  ///< Those whose rows are in order_.
  RowList order_;
  Rows rows_;
};

}  // namespace codistill
