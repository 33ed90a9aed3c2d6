#pragma once

#include <string>

#include "codistill/core/command_result.hpp"

namespace codistill {

/// All of `codistill status`: how far a run folder's run has come, or what each site of an exchange has done.
/// It changes nothing.
CommandResult status_of(const std::string& url, const std::string& exchange_key);

}  // namespace codistill
