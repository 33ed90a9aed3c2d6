#pragma once

#include <optional>
#include <string>

#include "codistill/train/inference/saved_model.hpp"

namespace codistill {

/// What `eval` and `predict` are asked.
struct InferenceRequest {
  ModelChoice model;
  std::string data;
  std::string features, labels, ignore;  ///< Empty for those of the run.
  std::optional<double> data_memory;     ///< Bytes on each node.
  double timeout = 60;
  bool json = false;
};

/// Each is all of its command, from starting MPI to ending it. Errors are printed once.
ExitCode evaluate(const InferenceRequest& request);
ExitCode predict(const InferenceRequest& request, const std::string& output);

}  // namespace codistill
