#pragma once

#include <set>

#include "codistill/checkpoint/state.hpp"
#include "codistill/comm/topology.hpp"
#include "codistill/run/options/train_options.hpp"
#include "codistill/storage/hdf5_dataset.hpp"

namespace codistill {

struct DataSpec;

/// Where a launch starts from.
struct ResumePoint {
  std::optional<std::string> checkpoint;
  bool in_run_folder = false;
  Index step = 0;
  std::string run_id;
  std::set<std::string> damaged;  ///< Checkpoints that were skipped, and that pruning must not remove.
  bool starts_branch = false;     ///< It leaves the course that the folder's newest checkpoint is on.
};

/// What a checkpoint must agree with for this launch to continue it.
struct RunIdentity {
  const TrainOptions& options;
  Index steps_per_epoch;
  std::string data_fingerprint;
  std::string unlabelled_fingerprint = {};
  std::string teacher_fingerprint = {};
  std::span<const ModelSpec> models = {};
  std::string validation_fingerprint = {};
  const DataSpec* data = nullptr;
};

/// Collective over the training ranks. Finds the checkpoint that --resume asks for, verifies it, checks that
/// this run may continue it, and restores the states from it.
ResumePoint restore_run(const TeamGroups& groups, const RunIdentity& run,
                        const std::vector<const State*>& states);

/// The attributes of the checkpoint that restore_run() will choose, or of another of its run; none for a new
/// run. The data is loaded first, and must be read as it was then.
hdf5::Attributes earlier_attributes(const FolderOptions& options);

}  // namespace codistill
