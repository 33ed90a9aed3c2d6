#pragma once

#include <string>

#include "codistill/train/options/option_table.hpp"

namespace codistill {

/// `place` names the text in messages.
Settings parse_config(const std::string& text, const std::string& place);
Settings read_config(const std::string& path);

/// Every option that is set, with absolute paths, so that it works from any folder.
std::string format_config(const TrainOptions& options);

}  // namespace codistill
