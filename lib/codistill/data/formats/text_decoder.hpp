#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "codistill/core/error.hpp"

namespace codistill {

/// Turns one file's text into UTF-8. No other code knows about encodings.
class TextDecoder {
 public:
  /// `encoding` is a name that iconv knows, or empty for UTF-8. `source` names the file in messages.
  TextDecoder(std::string source, const std::string& encoding);

  /// For a file that starts with these four bytes. A byte-order mark wins over `encoding`.
  static TextDecoder for_file(const std::string& source, const std::string& encoding, std::string_view start);

  /// Takes the file piece by piece. What is cut off at the end of a piece waits for the next.
  void append(std::string& out, std::string_view bytes, bool is_last);
  std::string decode(std::string_view whole);
  /// For the strings of an array, which may be UTF-8 whatever the encoding of the user's text files is.
  std::string decode_unless_utf8(std::string_view whole);

 private:
  std::string source_;
  std::string encoding_;
  std::shared_ptr<void> converter_;
  std::string pending_;
  std::size_t offset_ = 0;  ///< Of pending_ in the file.
  std::size_t mark_bytes_ = 0;
};

bool is_utf8(std::string_view text);

}  // namespace codistill
