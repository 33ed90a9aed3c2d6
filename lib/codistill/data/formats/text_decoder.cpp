#include "codistill/data/formats/text_decoder.hpp"

#include <iconv.h>
#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <cstring>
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
  while (!text.empty()) {
    std::uint64_t word = ~0ULL;
    if (text.size() >= sizeof(word)) std::memcpy(&word, text.data(), sizeof(word));
    utf8proc_int32_t letter = 0;
    const auto length = (word & 0x8080808080808080) == 0  // Eight ASCII letters.
                            ? 8
                            : utf8proc_iterate(reinterpret_cast<const utf8proc_uint8_t*>(text.data()),
                                               std::ssize(text), &letter);
    if (length < 0) return false;
    text.remove_prefix(length);
  }
  return true;
}

TextDecoder::TextDecoder(std::string source, std::string encoding)
    : source_(std::move(source)),
      encoding_(std::move(encoding)),
      converter_(encoding_.empty() ? nullptr : open_converter(encoding_)) {}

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
  // Some Windows programs write UTF-16 without a mark.
  const bool is_wide = start.size() == 4 && start[0] != 0 && start[1] == 0 && start[2] != 0 && start[3] == 0;
  return {source, encoding.empty() && is_wide ? "UTF-16LE" : encoding};
}

void TextDecoder::append(std::string& out, std::string_view bytes, bool is_last, std::string_view cell_ends) {
  constexpr std::size_t kLongestLetter = 4;
  offset_ += mark_bytes_;
  pending_ += bytes.substr(std::exchange(mark_bytes_, 0));
  const std::size_t used =
      converter_ ? convert(converter_.get(), pending_, out) : append_cells(out, is_last, cell_ends);
  pending_.erase(0, used);
  offset_ += used;
  if (!converter_) return;
  has_converted_ = true;
  if (pending_.size() >= (is_last ? 1 : kLongestLetter))
    throw bad_input("{} is not valid {} at byte {}.", source_, encoding_, offset_);
}

// Cell by cell, because files that were joined may mix encodings.
std::size_t TextDecoder::append_cells(std::string& out, bool is_last, std::string_view cell_ends) {
  const std::size_t end = is_last ? 0 : pending_.find_last_of(cell_ends) + 1;
  const std::string_view cells = std::string_view(pending_).substr(0, end > 0 ? end : pending_.size());
  if (is_utf8(cells)) {
    out += cells;
    return cells.size();
  }
  has_converted_ = true;
  const auto windows = open_converter("WINDOWS-1252");
  const auto latin = open_converter("ISO-8859-1");  // For the five bytes that Windows-1252 leaves undefined.
  for (std::string_view rest = cells; !rest.empty();) {
    const std::string_view cell =
        rest.substr(0, std::min(rest.find_first_of(cell_ends), rest.size() - 1) + 1);
    rest.remove_prefix(cell.size());
    const std::size_t start = out.size();
    if (is_utf8(cell)) {
      out += cell;
    } else if (convert(windows.get(), cell, out) < cell.size()) {
      out.resize(start);
      convert(latin.get(), cell, out);
    }
  }
  return cells.size();
}

std::string TextDecoder::decode(std::string_view whole) {
  std::string text;
  append(text, whole, true, "");
  return text;
}

std::string TextDecoder::decode_unless_utf8(std::string_view whole) {
  return is_utf8(whole) ? std::string(whole) : decode(whole);
}

void TextDecoder::report_to(TableInfo& table) const {
  const std::string guess = "Windows-1252, since it is not UTF-8. If names look wrong, pass --encoding";
  if (has_converted_) table.decoded[converter_ ? encoding_ : guess].push_back(source_);
}

}  // namespace codistill
