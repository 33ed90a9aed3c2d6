#pragma once

#include "codistill/report/run_history.hpp"

namespace codistill {

/// One HTML file that needs no other, and has no script.
std::string report_page(const std::vector<RunHistory>& runs);

}  // namespace codistill
