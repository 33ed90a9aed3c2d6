#pragma once

#include "codistill/data/loading/node_table.hpp"
#include "codistill/data/loading/table_summaries.hpp"
#include "codistill/data/loading/training_data.hpp"

namespace codistill {

struct OpenSets {
  NodeTable &training, &test, &validation;
};

/// Reads the sets, agrees on their normalisation and puts them into `data`, whose spec and memory plan are
/// settled. Collective. `measured` has the training rows whose moments this rank contributes, if it
/// contributes any.
void load_sets(Group& world, const OpenSets& sets, const RowSelection* measured, const InputNeeds& needs,
               RankSummary& own, TableSummaries& summaries, TrainingData& data);

}  // namespace codistill
