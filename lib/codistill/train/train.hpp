#pragma once

#include <string>
#include <vector>

#include "codistill/config/option.hpp"
#include "codistill/core/error.hpp"

namespace codistill {

struct TrainRequest {
  Settings settings;
  std::vector<std::string> config_paths;
  bool json = false;
};

/// `codistill train`, from starting MPI to ending it. Errors are printed once; all ranks return one code.
ExitCode train(const TrainRequest& request);

}  // namespace codistill
