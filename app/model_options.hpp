#pragma once

#include "codistill/train/inference/request.hpp"
#include "command.hpp"

// The options that export, eval and predict share.
namespace codistill::app {

/// Those that choose a model, followed by `more`.
std::vector<Parameter> model_parameters(const std::vector<Parameter>& more);
ModelChoice model_choice(const Settings& settings);

/// The same with those of an ensemble and of the data.
std::vector<Parameter> inference_parameters(const std::vector<Parameter>& more);
InferenceRequest inference_request(const Settings& settings);

}  // namespace codistill::app
