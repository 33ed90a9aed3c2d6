#include "codistill/data/formats/unicode.hpp"

#include <iconv.h>

#include <algorithm>
#include <cstdint>

#include "codistill/core/error.hpp"

namespace codistill {
namespace {

std::size_t convert_text(std::string& out, const char* to, std::string_view bytes, const char* from) {
  iconv_t converter = iconv_open(to, from);
  if (reinterpret_cast<std::intptr_t>(converter) == -1) {
    throw bad_input("this system cannot convert text from {} to {}. Save the file as ASCII.", from, to);
  }
  std::size_t room = 4 * bytes.size();
  std::size_t left = bytes.size();
  out.resize(out.size() + room);
  char* in = const_cast<char*>(bytes.data());
  char* end = out.data() + out.size() - room;
  iconv(converter, &in, &left, &end, &room);
  iconv_close(converter);
  out.resize(out.size() - room);
  return bytes.size() - left;
}

}  // namespace

std::size_t append_as_utf8(std::string& out, std::string_view bytes, const char* encoding) {
  return convert_text(out, "UTF-8", bytes, encoding);
}

std::string as_utf8(std::string_view text) {
  const auto is_ascii = [](char letter) { return static_cast<unsigned char>(letter) < 0x80; };
  std::string out;
  if (std::all_of(text.begin(), text.end(), is_ascii) ||
      convert_text(out, "UTF-32LE", text, "UTF-8") == text.size()) {
    return std::string(text);
  }
  for (const char* encoding : {"WINDOWS-1252", "ISO-8859-1"}) {  // The first leaves five bytes undefined.
    out.clear();
    if (append_as_utf8(out, text, encoding) == text.size()) break;
  }
  return out;
}

}  // namespace codistill
