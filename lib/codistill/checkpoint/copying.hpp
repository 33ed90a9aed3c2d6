#pragma once

#include <string>

#include "codistill/core/command_result.hpp"
#include "codistill/storage/location.hpp"

namespace codistill {

/// Writes a file, reads it back and compares. A copy that differs is removed.
void write_and_read_back(InputFile& content, const Location& target);

/// `ckpt copy`: one checkpoint, or a run folder's with its records. Each is verified first, and no other
/// checkpoint is replaced. The code is `failed` if damaged ones were left out.
CommandResult copy_checkpoints(const std::string& source, const std::string& target);

}  // namespace codistill
