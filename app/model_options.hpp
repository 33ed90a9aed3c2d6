#pragma once

#include "codistill/train/inference/saved_model.hpp"
#include "command.hpp"

// The options that export, eval and predict share.
namespace codistill::app {

/// Those that choose a model, followed by `more`.
std::vector<Parameter> model_parameters(const std::vector<Parameter>& more);
ModelChoice model_choice(const Settings& settings);

}  // namespace codistill::app
