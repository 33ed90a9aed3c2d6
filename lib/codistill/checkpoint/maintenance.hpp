#pragma once

#include <string>

#include "codistill/core/error.hpp"
#include "codistill/core/index.hpp"

// The work of `codistill ckpt`. Each function takes the path or URL of a checkpoint file, a run folder, or
// its folder of checkpoints.
namespace codistill {

/// A command's result in both its forms.
struct Answer {
  std::string text;
  std::string json;
  ExitCode code = ExitCode::done;
};

Answer list_checkpoints(const std::string& path);

/// Of a folder, the newest.
Answer inspect_checkpoint(const std::string& path);

/// Reads every byte. The code is `failed` if anything is damaged.
Answer verify_checkpoints(const std::string& path);

/// Keeps the `keep` newest sound checkpoints, best.h5, damaged files and files that are not this run's.
Answer prune_checkpoints(const std::string& path, Index keep, bool dry_run);

}  // namespace codistill
