#pragma once

#include "codistill/data/loading/node_table.hpp"
#include "codistill/data/loading/training_data.hpp"

namespace codistill {

/// A rank's sets, once they are open and encoded.
struct OpenSets {
  NodeTable &training, &test, &validation;
  Index share_min_rows;  ///< As in SummaryRequest.
};

/// Decides which sets are streamed and where the others are kept, reads them, and checks that all ranks have
/// read the same. Collective. `own` has the rank's memory and its team's rows, and a resumed run keeps its
/// `order`. Returns the moments of the `measured` training rows on a rank that reads for its node.
std::vector<double> read_sets(Job& job, const JobDevice& device, const Topology& topology,
                              const DataOptions& options, const OpenSets& sets, RankSets own,
                              const std::optional<BlockOrder>& order, const RowSelection& measured,
                              TrainingData& data);

}  // namespace codistill
