#include "codistill/text/unicode.hpp"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <bit>
#include <memory>

namespace codistill::unicode {
namespace {

const std::uint8_t* units_of(std::string_view text) {
  return reinterpret_cast<const std::uint8_t*>(text.data());
}

/// Of the last letter.
std::size_t bytes_from_lead(std::string_view text) {
  std::size_t bytes = 1;
  while (bytes < std::min<std::size_t>(text.size(), 4) && (text[text.size() - bytes] & 0xC0) == 0x80) ++bytes;
  return bytes;
}

}  // namespace

Letter first_of(std::string_view text) {
  if (text.empty()) return {};
  std::int32_t code = -1;
  const auto bytes = utf8proc_iterate(units_of(text), std::ssize(text), &code);
  return {code, bytes > 0 ? static_cast<std::size_t>(bytes) : 1};
}

Letter last_of(std::string_view text) {
  return text.empty() ? Letter() : first_of(text.substr(text.size() - bytes_from_lead(text)));
}

std::string encoded(int code) {
  std::array<std::uint8_t, 4> units{};
  return {units.begin(), units.begin() + utf8proc_encode_char(code, units.data())};
}

bool is_letter(int code) {
  return utf8proc_category(code) >= UTF8PROC_CATEGORY_LU && utf8proc_category(code) <= UTF8PROC_CATEGORY_LO;
}

bool is_space(int code) {
  return (code >= '\t' && code <= '\r') || code == 0x85 ||
         (utf8proc_category(code) >= UTF8PROC_CATEGORY_ZS && utf8proc_category(code) <= UTF8PROC_CATEGORY_ZP);
}

std::string_view without_leading(std::string_view text, bool (*is_dropped)(int code)) {
  while (!text.empty() && is_dropped(first_of(text).code)) text.remove_prefix(first_of(text).bytes);
  return text;
}

std::string_view without_trailing(std::string_view text, bool (*is_dropped)(int code)) {
  while (!text.empty() && is_dropped(last_of(text).code)) text.remove_suffix(last_of(text).bytes);
  return text;
}

std::string composed(std::string_view text) {
  if (std::ranges::all_of(text, [](char byte) { return (byte & 0x80) == 0; })) return std::string(text);
  std::uint8_t* result = nullptr;
  const auto size = utf8proc_map(units_of(text), std::ssize(text), &result,
                                 static_cast<utf8proc_option_t>(UTF8PROC_STABLE | UTF8PROC_COMPOSE));
  const std::unique_ptr<std::uint8_t, void (*)(void*)> owner(result, std::free);
  return size < 0 ? std::string(text) : std::string(result, result + size);
}

std::size_t unfinished_bytes(std::string_view bytes) {
  if (bytes.empty()) return 0;
  const std::size_t present = bytes_from_lead(bytes);
  const std::size_t needed = std::countl_one(static_cast<std::uint8_t>(bytes[bytes.size() - present]));
  return needed > present && needed <= 4 ? present : 0;
}

}  // namespace codistill::unicode
