#include "codistill/core/json_limits.hpp"

#include <fmt/core.h>

#include "codistill/core/text.hpp"

namespace codistill {

std::optional<std::string> exceeded_json_limit(std::string_view json, Index most_values) {
  constexpr Index kMostLevels = 64;
  Index values = 0, level = 0;
  bool quoted = false;
  for (std::size_t i = 0; i < json.size(); ++i) {
    const char letter = json[i];
    if (quoted && letter == '\\') ++i;
    if (letter == '"') quoted = !quoted;
    if (quoted) continue;
    const bool opens = letter == '[' || letter == '{';
    if (letter == ']' || letter == '}') --level;
    if (opens && ++level > kMostLevels) return fmt::format("more than {} levels of nesting", kMostLevels);
    if ((opens || letter == ',') && ++values > most_values)
      return fmt::format("more than {} values", format_count(most_values));
  }
  return std::nullopt;
}

}  // namespace codistill
