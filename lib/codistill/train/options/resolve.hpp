#pragma once

#include <string>
#include <vector>

#include "codistill/train/options/option_table.hpp"
#include "codistill/train/options/options.hpp"

namespace codistill {

/// Reads settings over `options`. Messages name them as keys of `place`, or as flags where that is empty.
void apply_settings(const Settings& settings, const std::string& place, TrainOptions& options);

/// The defaults, then the config file if there is one, then the command line. Refuses what makes no sense
/// together.
TrainOptions resolve_options(const Settings& command_line, const std::string& config_path);

/// What can only be settled, or refused, once the labels have shown the task.
TrainOptions with_task(TrainOptions options, Task task);

/// Options that are harmless here but do nothing, each as a sentence.
std::vector<std::string> idle_options(const TrainOptions& options);

/// The options that a resume must keep and that differ, each with both values.
std::vector<std::string> changed_options(const TrainOptions& before, const TrainOptions& now);

}  // namespace codistill
