#pragma once

#include <string>
#include <vector>

namespace codistill {

/// The one of `names` that somebody who typed `word` most likely meant. Names have no leading dashes.
std::string suggest_option(const std::string& word, const std::vector<std::string>& names);

}  // namespace codistill
