#pragma once

#include <string>

#include "codistill/report/records.hpp"

namespace codistill {

/// The content of summary.json.
std::string summary_json(const RunSummary& summary);

Index steps_of_summary(const std::string& json);
bool is_summary_of(const std::string& json, Index step, const std::string& test_fingerprint);

/// What --json prints in its place when a run stops early.
std::string stop_json(Index step, Index total_steps, const std::string& cause, const std::string& checkpoint);

/// Each team's loss and accuracy, for a person.
std::string summary_table(const RunSummary& summary);

}  // namespace codistill
