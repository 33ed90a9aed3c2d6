#pragma once

#include "codistill/data/loading/node_table.hpp"
#include "codistill/data/loading/training_data.hpp"

// The notes and warnings that a run shows about its data. Each function is collective over the job.
namespace codistill {

/// For a task that the labels chose, and not the user. `language_model` is as in InputNeeds.
void warn_about_inferred_task(const NodeTable& training, const std::string& path,
                              std::string_view language_model, TrainingData& data);

/// Gives every rank the messages of every team's training set and of the `evaluated` sets, each once. One
/// rank `represents` each training set.
void collect_messages(const Group& world, const NodeTable& training, bool represents,
                      const std::vector<const TableInfo*>& evaluated, const DataOptions& options,
                      TrainingData& data);

}  // namespace codistill
