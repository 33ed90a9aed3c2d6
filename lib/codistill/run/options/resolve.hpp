#pragma once

#include "codistill/run/options/train_options.hpp"
#include "codistill/storage/hdf5_dataset.hpp"

namespace codistill {

/// The rates are the options that bound the size of a step, which a run may change after it has diverged.
enum class Compared { rates, all_but_rates };

/// Reads settings over `options`. Messages name them as keys of `source`, or as flags where that is empty.
void apply_settings(const Settings& settings, const std::string& source, TrainOptions& options);

/// The defaults, then each config file, then the command line. Refuses options that conflict.
TrainOptions resolve_options(Settings command_line, const std::vector<std::string>& config_paths);

/// The options that a checkpoint was written with.
TrainOptions options_in(const hdf5::Attributes& attributes, const std::string& source);

/// The options that a resume must keep and that differ, each with both values.
std::vector<std::string> changed_options(const TrainOptions& before, const TrainOptions& now,
                                         Compared compared);

}  // namespace codistill
