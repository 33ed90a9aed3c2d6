#include "codistill/data/formats/text_decoder.hpp"

#include <iconv.h>

#include <algorithm>
#include <array>
#include <utility>

#include "codistill/core/error.hpp"
#include "codistill/core/text.hpp"

namespace codistill {
namespace {

std::shared_ptr<void> open_converter(const std::string& encoding) {
  iconv_t converter = iconv_open("UTF-8", encoding.c_str());
  if (reinterpret_cast<std::intptr_t>(converter) != -1) return {converter, iconv_close};
  throw bad_input("this system knows no encoding {}. `iconv --list` shows the names that --encoding takes.",
                  excerpt(encoding));
}

/// Appends as much as is valid and complete, and returns how many of the bytes that was.
std::size_t convert(void* converter, std::string_view bytes, std::string& out) {
  std::size_t space = 4 * bytes.size();
  std::size_t left = bytes.size();
  out.resize(out.size() + space);
  char* in = const_cast<char*>(bytes.data());
  char* end = out.data() + out.size() - space;
  iconv(static_cast<iconv_t>(converter), &in, &left, &end, &space);
  out.resize(out.size() - space);
  return bytes.size() - left;
}

}  // namespace

bool is_utf8(std::string_view text) {
  std::string copy;
  return convert(open_converter("UTF-8").get(), text, copy) == text.size();
}

TextDecoder::TextDecoder(std::string source, const std::string& encoding)
    : source_(std::move(source)),
      encoding_(encoding.empty() ? "UTF-8" : encoding),
      converter_(open_converter(encoding_)) {}

TextDecoder TextDecoder::for_file(const std::string& source, const std::string& encoding,
                                  std::string_view start) {
  using namespace std::string_view_literals;
  constexpr std::array<std::pair<std::string_view, const char*>, 5> kMarks{{{"\xFF\xFE\0\0"sv, "UTF-32LE"},
                                                                            {"\0\0\xFE\xFF"sv, "UTF-32BE"},
                                                                            {"\xFF\xFE"sv, "UTF-16LE"},
                                                                            {"\xFE\xFF"sv, "UTF-16BE"},
                                                                            {"\xEF\xBB\xBF"sv, ""}}};
  for (const auto& [mark, name] : kMarks) {
    if (!start.starts_with(mark)) continue;
    TextDecoder decoder(source, name);
    decoder.mark_bytes_ = mark.size();
    return decoder;
  }
  if (encoding.empty() && start.find('\0') == 1)
    throw bad_input("{} holds a zero byte, so it is not UTF-8. If it is UTF-16, pass --encoding utf-16le.",
                    source);
  return {source, encoding};
}

void TextDecoder::append(std::string& out, std::string_view bytes, bool is_last) {
  constexpr std::size_t kLongestLetter = 4;
  offset_ += mark_bytes_;
  pending_ += bytes.substr(std::exchange(mark_bytes_, 0));
  const std::size_t used = convert(converter_.get(), pending_, out);
  pending_.erase(0, used);
  offset_ += used;
  if (pending_.size() < (is_last ? 1 : kLongestLetter)) return;
  throw bad_input("{} is not valid {} at byte {}. Give its encoding with --encoding, such as windows-1252.",
                  source_, encoding_, offset_);
}

std::string TextDecoder::decode(std::string_view whole) {
  std::string text;
  append(text, whole, true);
  return text;
}

std::string TextDecoder::decode_unless_utf8(std::string_view whole) {
  return encoding_ != "UTF-8" && is_utf8(whole) ? std::string(whole) : decode(whole);
}

}  // namespace codistill
