#pragma once

#include "codistill/core/warning.hpp"
#include "codistill/run/options/train_options.hpp"

// Options of `train` that make no sense together.
namespace codistill {

void refuse_if(bool nonsense, const std::string& reason);

/// Bad input, with the reason, for the first such combination.
void refuse_conflicts(const TrainOptions& options);
bool is_site_name(const std::string& name);
/// This comes first, since the sites decide how many teams there are.
void refuse_conflicts_of_sites(const TrainOptions& options);

/// For the options on the command line that have no effect. A config file may serve runs that use more of it.
Warnings objections_to_options(const TrainOptions& options);

}  // namespace codistill
