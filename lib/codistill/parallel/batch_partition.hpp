#pragma once

#include <vector>

#include "codistill/nn/operator.hpp"

namespace codistill {

struct BatchOptions {
  Index accumulate = 1;
  bool reproducible = false;
  Index grains = 8;
};

/// A part of the team's gradient that one rank computes, into a buffer of its own.
struct PartialGradient {
  int rank;
  /// An aligned power-of-two range, which is one subtree of the pairwise sum. It may reach past the last
  /// grain.
  Range grains;
};

/// Rows that go through the model together.
struct MicroBatch {
  Range rows;
  Index partial;
  bool accumulate;
  Index grain = 0;            ///< With --reproducible, a micro-batch is one grain.
  bool ends_partial = false;  ///< No later grain of its partial gradient has rows.
};

/// Which rank computes which rows of a team's batch.
///
/// A grain is a chunk of the batch whose gradient is summed separately. Usually each rank has one, an even
/// share. With --reproducible the grains do not depend on the ranks, which take them whole.
class BatchPartition {
 public:
  /// `max_rows` is the size of a full batch.
  BatchPartition(const BatchOptions& options, int team_size, Index max_rows, BatchNeeds needs = {});

  /// By their first grain, and so by rank.
  const std::vector<PartialGradient>& partials() const { return partials_; }
  Range partials_of(int rank) const;

  Index micro_batches(int rank) const { return grains_ > 0 ? grains_of(rank).count : micro_batches_; }
  MicroBatch micro_batch(int rank, Index number, Index team_rows) const;
  Index max_micro_batch_rows() const { return max_micro_batch_rows_; }

  /// 0 without --reproducible.
  Index grains() const { return grains_; }
  /// Later partial gradients have no rows in a batch of this size, and stay out of the sum.
  Index partials_in_use(Index team_rows) const;

 private:
  Index grain_rows(Index team_rows) const { return grains_ > 0 ? divide_up(team_rows, grains_) : 0; }
  Range grains_of(int rank) const { return Range{0, grains_}.share(rank, team_size_); }

  int team_size_;
  Index grains_;
  /// Whether a batch is cut into micro-batches before it is divided among the ranks. Statistics over the
  /// team's micro-batch then do not depend on the number of ranks.
  bool cuts_first_;
  Index micro_batches_;
  Index max_micro_batch_rows_ = 0;
  std::vector<PartialGradient> partials_;
};

}  // namespace codistill
