#pragma once

#include "codistill/data/loading/table_summaries.hpp"
#include "codistill/data/loading/training_data.hpp"

namespace codistill {

/// The shape of a set in host memory, with nothing allocated.
HostRows buffer_for(const TableSummary& set, const DataSpec& spec);

/// Decides which sets are streamed, and where the others are kept.
class MemoryPlanner {
 public:
  /// Measures the free memory, so it must come before anyone allocates.
  MemoryPlanner(const Topology& topology, const DataOptions& options, std::optional<double> free_gpu_memory);

  /// Before the summaries are shared.
  void add_supply_to(RankSummary& own) const;

  /// Collective. Sets the memory and the device of `data`. A resumed run keeps its `order`.
  void plan(const Group& world, const TableSummaries& summaries, const RankSummary& own,
            const std::optional<BlockOrder>& order, TrainingData& data) const;

 private:
  const Topology& topology_;
  const DataOptions& options_;
  double free_memory_;
  std::optional<double> gpu_memory_;
};

}  // namespace codistill
