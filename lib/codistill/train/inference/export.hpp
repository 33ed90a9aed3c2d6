#pragma once

#include "codistill/checkpoint/maintenance.hpp"
#include "codistill/train/inference/saved_model.hpp"

namespace codistill {

/// All of `codistill export`. It needs neither MPI nor a device.
Answer export_model(const ModelChoice& choice, const std::string& output);

}  // namespace codistill
