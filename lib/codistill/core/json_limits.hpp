#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "codistill/core/index.hpp"

namespace codistill {

/// Says which limit a JSON text exceeds, as in "more than 1,000 values". Ask before parsing it: each value
/// costs the parser fifty times its two bytes, and copying or printing a document recurses into it.
std::optional<std::string> exceeded_json_limit(std::string_view json, Index most_values);

}  // namespace codistill
