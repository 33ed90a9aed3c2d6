#pragma once

#include <string>
#include <vector>

#include "codistill/checkpoint/maintenance.hpp"

namespace codistill {

/// All of `codistill report`.
Answer report_runs(const std::vector<std::string>& urls, const std::string& output);

}  // namespace codistill
