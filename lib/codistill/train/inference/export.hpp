#pragma once

#include "codistill/core/command_result.hpp"
#include "codistill/train/inference/saved_model.hpp"

namespace codistill {

/// All of `codistill export`. It needs neither MPI nor a device.
CommandResult export_model(const ModelChoice& choice, const std::string& output);

}  // namespace codistill
