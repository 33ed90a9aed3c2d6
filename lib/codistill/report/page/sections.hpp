#pragma once

#include "codistill/report/run_history.hpp"

// Each is empty where there is nothing to show.
namespace codistill::html {

std::string results_of_teams(const RunHistory& run);
std::string results_of_runs(const std::vector<RunHistory>& runs);
std::string time_table(const RunHistory& run);
std::string site_table(const RunHistory& run);
std::string launch_table(const RunHistory& run);
std::string option_table(const RunHistory& run);
std::string differing_option_table(const std::vector<RunHistory>& runs);

/// "2026-03-01 14:05:09 UTC".
std::string format_moment(double seconds_since_1970);

/// A legend, and a chart for each metric that the run has, with a curve for each team and for the ensemble.
std::string curves_of_teams(const RunHistory& run);

/// The same with a curve for each run, which is the mean over its teams, and one for its ensemble.
std::string curves_of_runs(const std::vector<RunHistory>& runs);

/// A label with a sample of a curve of these classes.
std::string key(const std::string& label, const std::string& style);

}  // namespace codistill::html
