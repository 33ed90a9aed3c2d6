#pragma once

#include "codistill/report/run_history.hpp"

namespace codistill::html {

/// A legend, and a chart for each metric that the run has, with a curve for each team and for the ensemble.
std::string curves_of_teams(const RunHistory& run);

/// The same with a curve for each run, which is the mean over its teams, and one for its ensemble.
std::string curves_of_runs(const std::vector<RunHistory>& runs);

/// A label with a sample of a curve of these classes.
std::string key(const std::string& label, const std::string& style);

}  // namespace codistill::html
