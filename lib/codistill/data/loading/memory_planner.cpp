#include "codistill/data/loading/memory_planner.hpp"

#include <set>

#include "codistill/comm/agreement.hpp"
#include "codistill/core/system.hpp"
#include "codistill/core/text.hpp"

namespace codistill {

HostRows buffer_for(const TableSummary& set, const DataSpec& spec) {
  return {{.width = set.width,
           .holds_bytes = set.holds_bytes,
           .label_width = set.label_width,
           .has_weights = set.has_weights},
          spec.task,
          set.rows,
          spec.has_class_per_position()};
}

MemoryPlanner::MemoryPlanner(const Topology& topology, const DataOptions& options,
                             std::optional<double> free_gpu_memory)
    : topology_(topology),
      options_(options),
      free_memory_(std::min(available_node_memory(), available_process_memory())),
      gpu_memory_(free_gpu_memory) {}

void MemoryPlanner::add_supply_to(RankSummary& own) const {
  own.total_memory = std::min(total_node_memory(), available_process_memory());
  own.free_memory = free_memory_;
}

void MemoryPlanner::plan(const Group& world, const TableSummaries& summaries, const RankSummary& own,
                         const std::optional<BlockOrder>& order, TrainingData& data) const {
  HostRows largest;
  for (int team = 0; team < topology_.teams(); ++team) {
    const HostRows rows = buffer_for(summaries.of_team(team).training, data.spec);
    if (bytes_in_memory(rows) > bytes_in_memory(largest)) largest = rows;
  }
  const auto least = [&](double RankSummary::*memory) {
    return (*std::ranges::min_element(summaries.all(), {}, memory)).*memory;
  };
  data.memory = {options_,
                 topology_.teams(),
                 {least(&RankSummary::total_memory), least(&RankSummary::free_memory)},
                 largest,
                 buffer_for(summaries.of_team(0).test, data.spec),
                 buffer_for(summaries.of_team(0).validation, data.spec),
                 order,
                 data.spec.features.width};

  const auto kept = [&](const TableSummary& set, bool is_streamed) {
    return is_streamed ? 0 : bytes_in_memory(buffer_for(set, data.spec));
  };
  const double test_bytes =
      kept(own.test, data.memory.streams_test) + kept(own.validation, data.memory.streams_validation);
  if (gpu_memory_ && !data.spec.tokens &&
      kept(own.training, data.memory.streams_training()) + test_bytes > *gpu_memory_ / 2) {
    data.device = DataDevice::host;
  }
  std::map<std::string, double> sets_here;
  std::set<int> teams_here;
  for (int rank = 0; rank < topology_.training_ranks(); ++rank) {
    if (world.host(rank) != world.host(world.rank())) continue;
    const int team = topology_.team_of(rank);
    teams_here.insert(team);
    sets_here[summaries.path_of(team)] =
        kept(summaries.of_team(team).training, data.memory.streams_training());
  }
  double needed = test_bytes + 2 * static_cast<double>(std::ssize(teams_here) * data.memory.slot_rows *
                                                       largest.row_bytes());
  for (const auto& [path, bytes] : sets_here) needed += bytes;
  run_collectively(world, [&] {
    if (needed <= free_memory_) return;
    throw bad_input(
        "the data needs {} of memory, but node {} has {} free. To stream it, pass a --data-memory below "
        "that.",
        format_bytes(needed), host_name(), format_bytes(free_memory_));
  });
}

}  // namespace codistill
