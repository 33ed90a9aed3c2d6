#pragma once

#include <string>

#include "codistill/core/error.hpp"
#include "codistill/train/options/option_table.hpp"

namespace codistill {

struct TrainRequest {
  Settings settings;
  std::string config_path;
  bool json = false;
};

/// All of `codistill train`, from starting MPI to ending it. Errors are printed once; every rank returns the
/// same code.
ExitCode train(const TrainRequest& request);

}  // namespace codistill
