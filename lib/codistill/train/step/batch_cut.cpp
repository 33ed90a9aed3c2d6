#include "codistill/train/step/batch_cut.hpp"

#include <algorithm>

namespace codistill {

BatchCut::BatchCut(const TrainOptions& options, int team_size, Index most_rows)
    : team_size_(team_size),
      most_rows_(most_rows),
      grains_(options.reproducible ? options.grains : 0),
      passes_(std::min(options.accumulate, divide_up(most_rows, team_size))) {
  if (grains_ == 0) {
    for (int rank = 0; rank < team_size; ++rank) terms_.push_back({rank, {rank, 1}});
    most_pass_rows_ = divide_up(divide_up(most_rows, team_size), passes_);
    return;
  }
  for (int rank = 0; rank < team_size; ++rank) {
    const Range own = Range{0, grains_}.share(rank, team_size);
    for (Range run{own.first, 1}; run.first < own.end(); run = {run.end(), 1}) {
      while (run.first % (2 * run.count) == 0 && run.end() < grains_ &&
             std::min(run.end() + run.count, grains_) <= own.end()) {
        run.count *= 2;
      }
      terms_.push_back({rank, run});
      most_pass_rows_ = std::max(most_pass_rows_, std::min(run.count * grain_rows(most_rows), most_rows));
    }
  }
}

Range BatchCut::terms_of(int rank) const {
  const auto first =
      std::partition_point(terms_.begin(), terms_.end(), [&](const Term& term) { return term.rank < rank; });
  const auto end = std::find_if(first, terms_.end(), [&](const Term& term) { return term.rank != rank; });
  return {first - terms_.begin(), end - first};
}

Pass BatchCut::pass(int rank, Index number, Index team_rows) const {
  const Range all{0, team_rows};
  if (grains_ == 0) return {all.share(rank, team_size_).share(number, passes_), rank, number > 0};
  const Index term = terms_of(rank).first + number;
  const Range grains = terms_[term].grains;
  const Index size = grain_rows(team_rows);
  return {all.overlap({std::min(grains.first * size, team_rows), grains.count * size}), term, false};
}

Index BatchCut::terms_in_use(Index team_rows) const {
  return std::count_if(terms_.begin(), terms_.end(), [&](const Term& term) {
    return term.grains.first * grain_rows(team_rows) < team_rows;
  });
}

}  // namespace codistill
