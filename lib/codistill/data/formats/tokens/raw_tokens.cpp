#include "codistill/data/formats/tokens/raw_tokens.hpp"

#include <array>

#include "codistill/core/little_endian.hpp"
#include "codistill/core/text.hpp"
#include "codistill/data/formats/text_decoder.hpp"

namespace codistill {
namespace {

// llm.c's header is 256 int32: one of these, a version, and the number of tokens.
constexpr Index kHeaderBytes = 1024;
constexpr std::int32_t kMarkOfUint16 = 20240520, kMarkOfUint32 = 20240801;

/// Text has hardly any NUL, and unless it is UTF-8, few other control characters. UTF-16 is told by its mark.
bool looks_like_text(std::string_view start) {
  if (start.starts_with("\xFF\xFE") || start.starts_with("\xFE\xFF")) return true;
  const auto is_control = [](unsigned char byte) {
    return byte < ' ' && (byte < '\t' || byte > '\r') && byte != '\x1B';
  };
  // The sample may end inside a letter.
  const std::string_view whole_letters =
      start.substr(0, start.rend() - std::find_if(start.rbegin(), start.rend(),
                                                  [](char byte) { return (byte & 0x80) == 0; }));
  const Index controls = std::ranges::count_if(start, is_control);
  return 200 * std::ranges::count(start, '\0') <= std::ssize(start) &&
         controls * (is_utf8(whole_letters) ? 5 : 50) <= std::ssize(start);
}

/// Wider tokens, read as uint16, leave every second value at or near 0.
bool looks_wider_than_uint16(std::string_view start) {
  constexpr std::size_t kLeastBytes = 32;
  std::array<int, 2> largest{};  // At even and at odd positions.
  for (std::size_t i = 0; i < start.size() / 2; ++i)
    largest.at(i % 2) = std::max<int>(largest.at(i % 2), from_little_endian<std::uint16_t>(&start[2 * i]));
  const auto [less, more] = std::minmax(largest[0], largest[1]);
  return start.size() >= kLeastBytes && less < 16 && more > 256 * less;
}

Index bytes_of_dtype(const std::string& dtype) {
  return parse_number<Index>(dtype.substr(dtype.find('t') + 1)).value() / 8;
}

/// A mark in capitals, or the number of the tokens that follow.
bool has_unknown_header(std::string_view start, Index size) {
  if (start.size() < 32) return false;
  const auto counts = [&](Index header, std::uint64_t count) {
    const auto bytes = static_cast<std::uint64_t>(size - header);
    return count > 0 && (count == bytes / 2 || count == bytes / 4);
  };
  return std::ranges::all_of(start.substr(0, 6),
                             [](char letter) { return letter >= 'A' && letter <= 'Z'; }) ||
         counts(8, from_little_endian<std::uint64_t>(start.data())) ||
         counts(4, from_little_endian<std::uint32_t>(start.data()));
}

bool has_token_header(std::string_view start) {
  const auto mark = start.size() >= 12 ? from_little_endian<std::int32_t>(start.data()) : 0;
  return mark == kMarkOfUint16 || mark == kMarkOfUint32;
}

}  // namespace

RawTokens RawTokens::in(ByteFile& file, const std::string& url, bool is_named_bin,
                        const TableSource& source) {
  constexpr Index kSampleBytes = 64 << 10, kUint16Tokens = 1 << 16;
  const Index size = file.size_on_disk();
  const std::string start = file.text_at(0, kSampleBytes);
  if (has_token_header(start)) {
    const RawTokens found{kHeaderBytes,
                          from_little_endian<std::int32_t>(start.data()) == kMarkOfUint16 ? 2 : 4,
                          from_little_endian<std::uint32_t>(&start[8])};
    if (size == found.offset + found.count * found.token_bytes) return found;
    throw bad_input("{} has llm.c's header for {}, but its {} bytes do not fit that. Copy it again.", url,
                    counted(found.count, "token"), size);
  }
  // A few tokens may spell a text by chance. The dtype of a run's tokens does not apply to a text that it is
  // given.
  const bool is_text =
      looks_like_text(start) && (!is_named_bin || (source.token_dtype.empty() && size >= 64));
  if (is_text) return {.count = size, .is_text = true};
  const std::string dtype = source.token_dtype.empty() ? "uint16" : source.token_dtype;
  const auto unclear = [&](const std::string& reason) {
    return bad_input(
        "{} {}. If it holds raw tokens, give their type with --token-dtype uint16, uint32 or int64, or uint8 "
        "for any bytes.",
        url, reason);
  };
  if (source.token_dtype.empty()) {
    if (!is_named_bin) throw unclear("is binary, and no text");
    if (has_unknown_header(start, size))
      throw unclear("seems to begin with a header, which would be read as tokens");
    if (looks_wider_than_uint16(start)) throw unclear("seems to hold wider values than uint16");
    if (source.tokens.vocabulary > kUint16Tokens)
      throw unclear(fmt::format("would be read as uint16, which cannot hold a vocabulary of {}",
                                format_count(source.tokens.vocabulary)));
  }
  const Index bytes = bytes_of_dtype(dtype);
  if (size % bytes != 0)
    throw unclear(fmt::format("has {} bytes, but {} tokens have {} each", size, dtype, bytes));
  return {.token_bytes = bytes, .count = size / bytes};
}

}  // namespace codistill
