#pragma once

#include <string>
#include <string_view>

// All texts here are valid UTF-8.
namespace codistill::unicode {

struct Letter {
  int code = -1;  ///< -1 where the text is empty.
  std::size_t bytes = 0;
};

Letter first_of(std::string_view text);
Letter last_of(std::string_view text);
std::string encoded(int code);

bool is_letter(int code);
/// By Unicode's property White_Space.
bool is_space(int code);

std::string_view without_leading(std::string_view text, bool (*is_dropped)(int code));
std::string_view without_trailing(std::string_view text, bool (*is_dropped)(int code));

/// In Unicode's form NFC, where an accent is one letter with its base however it was typed.
std::string composed(std::string_view text);

/// For any bytes: how many at their end begin a letter, but do not complete it.
std::size_t unfinished_bytes(std::string_view bytes);

}  // namespace codistill::unicode
