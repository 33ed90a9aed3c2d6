#pragma once

#include <string>

#include "codistill/core/error.hpp"

namespace codistill {

/// What a command prints, in both its forms.
struct CommandResult {
  std::string text;
  std::string json;
  ExitCode code = ExitCode::done;
};

}  // namespace codistill
