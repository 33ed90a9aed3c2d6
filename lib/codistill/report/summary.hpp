#pragma once

#include <optional>
#include <string>

#include "codistill/report/records.hpp"

namespace codistill {

/// The content of summary.json.
std::string summary_json(const RunSummary& summary);

/// The step at which such a document was written, if it is one.
std::optional<Index> summary_step(const std::string& json);

/// What --json prints in its place when a run stops early.
std::string stop_json(Index step, Index total_steps, const std::string& cause, const std::string& checkpoint);

/// Each team's loss and accuracy, for a person.
std::string summary_table(const RunSummary& summary);

}  // namespace codistill
