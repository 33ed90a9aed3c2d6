#pragma once

#include "codistill/train/training_data.hpp"

namespace codistill {

/// One rank's supply of training batches.
class Feed {
 public:
  /// `most_rows` is the most that one call of batch() will ask for.
  Feed(const Context& context, const TrainingData& data, int team, Index most_rows);

  /// Turns to a step, and returns the number of rows in the team's batch.
  Index turn_to(Index step);

  /// Some rows of that batch, by their place in it. Valid until the next call.
  Batch batch(Range rows) { return dataset_.gather(rows_.window(rows), room_); }

 private:
  const Dataset& dataset_;
  Sampler sampler_;
  BatchRoom room_;
  Rows rows_;
};

}  // namespace codistill
