#pragma once

#include "codistill/train/loading/training_data.hpp"

namespace codistill {

class Stream;

/// One rank's supply of training batches. All ranks of a team make theirs together.
class Feed {
 public:
  /// `most_rows` is the most that one call of batch() will ask for.
  Feed(const Context& context, const TrainingData& data, int team, Index most_rows);
  ~Feed();

  /// Turns to a step, and returns the number of rows in the team's batch. All its ranks turn to each step.
  Index turn_to(Index step);

  /// Some rows of that batch, by their place in it. Valid until the next call.
  Batch batch(Range rows) { return dataset_->gather(rows_.window(rows), room_); }

 private:
  Sampler sampler_;
  std::unique_ptr<Stream> stream_;
  const Dataset* dataset_ = nullptr;
  Range steps_;
  RowList order_;
  BatchRoom room_;
  Rows rows_;
};

}  // namespace codistill
