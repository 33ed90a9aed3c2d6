#pragma once

#include "codistill/data/host_rows.hpp"
#include "codistill/data/options.hpp"
#include "codistill/data/sampler.hpp"

namespace codistill {

/// What is kept in memory, and what is streamed. It is the same on all ranks, however many there are.
struct DataMemory {
  struct Supply {
    double total;  ///< The least that a node of the job has.
    double free;
  };

  DataMemory() = default;
  /// For the largest training set and the sets that are evaluated. `earlier` is the order of a run that has
  /// begun. `columns` is the width of a row before its one-hot encoding, if it has one.
  DataMemory(const DataOptions& options, int teams, Supply supply, const HostRows& training,
             const HostRows& test, const HostRows& validation, std::optional<BlockOrder> earlier,
             Index columns = 0);

  double budget = 0;
  BlockOrder order;
  Index slot_rows = 0;  ///< In each of a stream's two slots; 0 if the training set is in memory.
  bool streams_test = false, streams_validation = false;
  double left = 0;  ///< Of the budget, after those sets.

  bool streams_training() const { return slot_rows > 0; }
};

/// The bytes of rows in memory, with the lists of them that one rank keeps.
double bytes_in_memory(const HostRows& rows);

}  // namespace codistill
