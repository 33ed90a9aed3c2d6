#pragma once

#include <string>

#include "codistill/core/command_result.hpp"
#include "codistill/core/index.hpp"

// The work of `codistill ckpt`. Each function takes the path or URL of a checkpoint file, a run folder, or
// its folder of checkpoints.
namespace codistill {

CommandResult list_checkpoints(const std::string& path);

/// Of a folder, the newest.
CommandResult inspect_checkpoint(const std::string& path);

/// Reads every byte. The code is `failed` if anything is damaged.
CommandResult verify_checkpoints(const std::string& path);

/// Keeps the `keep` newest sound checkpoints, best.h5, damaged files and files that are not this run's.
CommandResult prune_checkpoints(const std::string& path, Index keep, bool dry_run);

}  // namespace codistill
