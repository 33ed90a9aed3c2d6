#pragma once

#include <vector>

#include "codistill/core/index.hpp"
#include "codistill/train/options/options.hpp"

namespace codistill {

/// A part of the team's gradient that one rank computes, into a buffer of its own.
struct Term {
  int rank;
  /// 2^n of them from a multiple of 2^n, so that it is one term of the pairwise sum. Some may not exist.
  Range grains;
};

/// Rows that go through the model together.
struct Pass {
  Range rows;
  Index term;
  bool adds_to_term;
};

/// Which rank computes which rows of a team's batch.
///
/// Usually each rank takes an even share, which is its one grain. With --reproducible the grains do not
/// depend on the ranks, which take them whole.
class BatchCut {
 public:
  /// `most_rows` is the size of a full batch.
  BatchCut(const TrainOptions& options, int team_size, Index most_rows);

  /// By their first grain, and so by rank.
  const std::vector<Term>& terms() const { return terms_; }
  Range terms_of(int rank) const;

  Index passes(int rank) const { return grains_ > 0 ? terms_of(rank).count : passes_; }
  Pass pass(int rank, Index number, Index team_rows) const;
  Index most_pass_rows() const { return most_pass_rows_; }

  /// 0 without --reproducible.
  Index grain_rows(Index team_rows) const { return grains_ > 0 ? divide_up(team_rows, grains_) : 0; }
  Index most_grain_rows() const { return grain_rows(most_rows_); }
  /// The terms after these have no rows in a batch of this size, and stay out of the sum.
  Index terms_in_use(Index team_rows) const;

 private:
  int team_size_;
  Index most_rows_;
  Index grains_;
  Index passes_;
  Index most_pass_rows_ = 0;
  std::vector<Term> terms_;
};

}  // namespace codistill
