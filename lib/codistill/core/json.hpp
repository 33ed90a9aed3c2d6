#pragma once

#include <nlohmann/json.hpp>
#include <optional>

#include "codistill/core/index.hpp"

namespace codistill {

using Json = nlohmann::ordered_json;

inline Json or_null(std::optional<double> value) { return value ? Json(*value) : Json(); }

/// Paths and names need not be UTF-8, but JSON must.
inline std::string json_text(const Json& document, int indent = -1) {
  return document.dump(indent, ' ', false, Json::error_handler_t::replace);
}

// For files that a kill or an editor may have touched: whatever is missing, or of another type, is nothing.
inline std::optional<double> number_in(const Json& object, const char* key) {
  const auto found = object.find(key);
  return found != object.end() && found->is_number() ? std::optional(found->get<double>()) : std::nullopt;
}

inline std::optional<Index> count_in(const Json& object, const char* key) {
  const auto number = number_in(object, key);
  return number && *number >= 0 && *number < 0x1p53 ? std::optional<Index>(*number) : std::nullopt;
}

inline std::string text_in(const Json& object, const char* key) {
  const auto found = object.find(key);
  return found != object.end() && found->is_string() ? found->get<std::string>() : "";
}

}  // namespace codistill
