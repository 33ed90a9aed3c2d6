#pragma once

#include "codistill/data/host_rows.hpp"
#include "codistill/data/options.hpp"
#include "codistill/data/sampler.hpp"

namespace codistill {

/// What a rank has opened, and the memory of its node before any data was loaded.
struct RankSets {
  RowFormat training, test, validation;
  Index training_rows = 0;  ///< That its team trains on.
  double total_memory = 0, free_memory = 0;
  /// For each of the three sets: its longest document, or 0.
  std::array<Index, 3> longest_documents = {};
  bool has_running_text = false;
};

/// What is kept in memory, and what is streamed. It is the same on all ranks, however many there are.
struct DataMemory {
  DataMemory() = default;
  /// `earlier` is the order of a run that has begun. `columns` is the width of a row before its one-hot
  /// encoding, if it has one.
  DataMemory(const DataOptions& options, int teams, std::span<const RankSets> ranks,
             std::optional<BlockOrder> earlier, Index columns);

  bool streams_training() const { return slot_rows > 0; }
  /// Those of a rank's sets that are not streamed.
  double bytes_kept(const RankSets& sets) const;

  double budget = 0;
  BlockOrder order;
  Index slot_rows = 0;  ///< In each of a stream's two slots; 0 if the training set is in memory.
  bool streams_test = false, streams_validation = false;
  double left = 0;  ///< Of the budget, after those sets.
};

/// The bytes of rows in memory, with the lists of them that one rank keeps.
double bytes_in_memory(const RowFormat& rows);

}  // namespace codistill
