#include "codistill/parallel/batch_partition.hpp"

#include <algorithm>

namespace codistill {

BatchPartition::BatchPartition(const BatchOptions& options, int team_size, Index max_rows, BatchNeeds needs)
    : team_size_(team_size),
      grains_(options.reproducible ? options.grains : 0),
      cuts_first_(needs.has_batch_statistics),
      micro_batches_(std::min(options.accumulate, cuts_first_ ? max_rows : divide_up(max_rows, team_size))) {
  if (grains_ == 0) {
    for (int rank = 0; rank < team_size; ++rank) partials_.push_back({rank, {rank, 1}});
    max_micro_batch_rows_ = divide_up(divide_up(max_rows, team_size), micro_batches_);
    return;
  }
  max_micro_batch_rows_ = grain_rows(max_rows);
  for (int rank = 0; rank < team_size; ++rank) {
    const Range own = grains_of(rank);
    for (Range run{own.first, 1}; run.first < own.end(); run = {run.end(), 1}) {
      while (run.first % (2 * run.count) == 0 && run.end() < grains_ &&
             std::min(run.end() + run.count, grains_) <= own.end()) {
        run.count *= 2;
      }
      partials_.push_back({rank, run});
    }
  }
}

Range BatchPartition::partials_of(int rank) const {
  const auto first =
      std::partition_point(partials_.begin(), partials_.end(),
                           [&](const PartialGradient& partial) { return partial.rank < rank; });
  const auto end = std::find_if(first, partials_.end(),
                                [&](const PartialGradient& partial) { return partial.rank != rank; });
  return {first - partials_.begin(), end - first};
}

MicroBatch BatchPartition::micro_batch(int rank, Index number, Index team_rows) const {
  const Range all{0, team_rows};
  if (grains_ == 0) {
    return {cuts_first_ ? all.share(number, micro_batches_).share(rank, team_size_)
                        : all.share(rank, team_size_).share(number, micro_batches_),
            rank, number > 0};
  }
  const Index grain = grains_of(rank).first + number, size = grain_rows(team_rows);
  const auto partial =
      std::partition_point(partials_.begin(), partials_.end(),
                           [&](const PartialGradient& other) { return other.grains.end() <= grain; });
  const Range rows = all.overlap({std::min(grain * size, team_rows), size});
  return {.rows = rows,
          .partial = partial - partials_.begin(),
          .accumulate = false,
          .grain = grain,
          .ends_partial = grain + 1 == partial->grains.end() || rows.end() == team_rows};
}

Index BatchPartition::partials_in_use(Index team_rows) const {
  return std::ranges::count_if(partials_, [&](const PartialGradient& partial) {
    return partial.grains.first * grain_rows(team_rows) < team_rows;
  });
}

}  // namespace codistill
