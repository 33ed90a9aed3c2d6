#pragma once

#include <optional>
#include <string>
#include <vector>

#include "codistill/run/checkpoints/store.hpp"
#include "codistill/run/options/train_options.hpp"

namespace codistill {

/// Resuming from a named file starts a branch: a run of its own, whose id begins with a hash of that file. So
/// the same command finds its branch again and continues it, and pruning spares the checkpoints of the old
/// run.
struct Branch {
  std::string id;
  std::string parent_run;     ///< The named file's run.
  std::string run_in_folder;  ///< Empty if the run folder has no valid checkpoint.
};

/// The branch that --resume FILE starts. Nothing if the run folder, whose newest valid checkpoint is given,
/// is on that branch already or is at that same checkpoint with the same rates.
std::optional<Branch> branch_to_start(const TrainOptions& options, const std::optional<std::string>& newest);

/// In a folder that holds a run, a branch may start only from that run or from one of the `stored` files.
void require_parent_in_folder(const Branch& branch, const std::string& named,
                              const std::vector<StoredCheckpoint>& stored);

}  // namespace codistill
