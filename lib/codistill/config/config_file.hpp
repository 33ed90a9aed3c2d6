#pragma once

#include "codistill/config/option.hpp"

namespace codistill {

/// Takes a TOML text whose keys are the options' names. `source` names it in messages.
Settings parse_config(const std::string& text, const Options& options, const std::string& source);
Settings read_config(const std::string& path, const Options& options);

/// Every option that is set, with absolute paths, so that the file works from any folder.
std::string format_config(const Options& options);

}  // namespace codistill
