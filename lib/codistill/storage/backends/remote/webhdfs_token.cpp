#include "codistill/storage/backends/remote/webhdfs_token.hpp"

#include <fmt/core.h>
#include <openssl/evp.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <ctime>
#include <stdexcept>
#include <vector>

namespace codistill {
namespace {

std::vector<unsigned char> from_url_safe_base64(const std::string& text) {
  std::vector<unsigned char> letters(text.begin(), text.end());
  std::ranges::replace(letters, '-', '+');
  std::ranges::replace(letters, '_', '/');
  while (letters.size() % 4 != 0) letters.push_back('=');
  std::vector<unsigned char> bytes(letters.size());
  bytes.resize(std::max(0, EVP_DecodeBlock(bytes.data(), letters.data(), static_cast<int>(letters.size()))));
  return bytes;
}

/// Reads what Hadoop's WritableUtils writes. Throws std::out_of_range at anything else.
class TokenReader {
 public:
  explicit TokenReader(const std::string& token) : bytes_(from_url_safe_base64(token)) {}

  /// One byte up to 127. A larger number follows a byte that gives its length.
  std::size_t number() {
    constexpr int kLengthBase = 144;
    const int first = bytes_.at(next_++);
    if (first < 128) return first;
    const int length = kLengthBase - first;
    if (length < 1 || length > 6) throw std::out_of_range("neither a length nor a date");
    std::size_t value = 0;
    for (int i = 0; i < length; ++i) value = value << 8 | bytes_.at(next_++);
    return value;
  }

  void skip_text() {
    const std::size_t length = number();
    next_ += length;
  }

 private:
  std::vector<unsigned char> bytes_;
  std::size_t next_ = 0;
};

std::string format_utc(std::size_t milliseconds) {
  const auto seconds = static_cast<std::time_t>(milliseconds / 1000);
  std::tm utc{};
  std::array<char, 32> text{};
  std::strftime(text.data(), text.size(), "%Y-%m-%d %H:%M UTC", gmtime_r(&seconds, &utc));
  return text.data();
}

}  // namespace

std::string describe_token_lifetime(const std::string& token) {
  constexpr std::size_t kYear2010 = 1'262'304'000'000;
  try {
    // The identifier's length and version; its owner, renewer and real user; and then the two dates.
    TokenReader reader(token);
    reader.number();
    if (reader.number() != 0) return "";
    for (int i = 0; i < 3; ++i) reader.skip_text();
    const std::size_t issued = reader.number();
    const std::size_t last = reader.number();
    if (issued < kYear2010 || last < issued) return "";
    return fmt::format(
        "was issued at {}. It lapses when it has not been renewed for a day (Hadoop's default), and at {} at "
        "the latest",
        format_utc(issued), format_utc(last));
  } catch (const std::out_of_range&) {
    return "";
  }
}

}  // namespace codistill
