#pragma once

#include <optional>
#include <string>
#include <vector>

#include "codistill/checkpoint/head.hpp"
#include "codistill/train/context.hpp"

namespace codistill {

/// Resuming from a named file starts a branch: a run of its own, whose id begins with a hash of that file. So
/// the same command finds its branch again and continues it, and pruning spares the checkpoints of the old
/// run.
struct Branch {
  std::string id;
  std::string stem;           ///< The named file's run.
  std::string run_in_folder;  ///< Empty if the run folder has no sound checkpoint.
};

/// The branch that --resume FILE starts. Nothing if the run folder, whose newest sound checkpoint is given,
/// is on that branch already or stands at that very file.
std::optional<Branch> branch_to_start(const Context& context, const std::optional<std::string>& newest);

/// In a folder that holds a run, a branch may start only from that run or from one of the `stored` files.
void require_room_for(const Branch& branch, const std::string& named, const std::vector<std::string>& stored);

/// glance_at(), with the job's pulse and I/O thread.
Glance glance_in_job(const Context& context, const std::string& url);

/// The options that a checkpoint was written with.
TrainOptions options_in(const hdf5::Attributes& attributes, const std::string& place);

}  // namespace codistill
