#pragma once

#include <nlohmann/json.hpp>
#include <optional>

#include "codistill/core/index.hpp"

namespace codistill {

using Json = nlohmann::ordered_json;
/// For what others have written: reading the ordered kind takes time with the square of the keys.
using SortedJson = nlohmann::json;

inline Json or_null(std::optional<double> value) { return value ? Json(*value) : Json(); }

/// Paths and names need not be UTF-8, but JSON must.
template <class Document = Json>
std::string json_text(const std::type_identity_t<Document>& document, int indent = -1) {
  return document.dump(indent, ' ', false, Document::error_handler_t::replace);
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

template <class Document>
std::string text_in(const Document& object, const char* key) {
  const auto found = object.find(key);
  return found != object.end() && found->is_string() ? found->template get<std::string>() : "";
}

}  // namespace codistill
