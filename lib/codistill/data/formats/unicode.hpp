#pragma once

#include <string>
#include <string_view>

namespace codistill {

/// Appends to `out` the UTF-8 of as much of `bytes` as is valid and complete in an encoding of iconv(3), and
/// returns how many bytes that was.
std::size_t append_as_utf8(std::string& out, std::string_view bytes, const char* encoding);

/// What is not UTF-8 is taken for Windows-1252, as spreadsheets save it.
std::string as_utf8(std::string_view text);

}  // namespace codistill
