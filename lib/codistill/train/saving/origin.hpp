#pragma once

#include <optional>
#include <set>
#include <string>

#include "codistill/checkpoint/state.hpp"
#include "codistill/storage/hdf5_dataset.hpp"
#include "codistill/train/plan.hpp"
#include "codistill/train/saving/run_folder.hpp"

namespace codistill {

/// Where a launch starts from.
struct Origin {
  std::optional<std::string> checkpoint;
  bool in_run_folder = false;
  Index step = 0;
  std::string run_id;
  std::set<std::string> damaged;  ///< Checkpoints that were passed over, and must stay on the disk.
};

/// Collective over the training ranks. Finds the checkpoint that --resume asks for, verifies it, checks that
/// this run may continue it, and restores the states from it.
Origin restore_run(const Context& context, const Plan& plan, const TrainingData& data,
                   const TeamGroups& groups, const CheckpointStore& store,
                   const std::vector<const State*>& states);

/// Collective over the job, once the mirror has been consulted. Those of the checkpoint that restore_run()
/// will choose, or of another of its run; none for a new run. The data is loaded first, and must be read as
/// it was then.
hdf5::Attributes earlier_attributes(const Context& context);

/// What every checkpoint of this run says about it, and what restore_run() compares.
hdf5::Attributes run_attributes(const Context& context, const TrainingData& data, const Origin& origin);

}  // namespace codistill
