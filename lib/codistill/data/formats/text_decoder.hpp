#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "codistill/data/table.hpp"

namespace codistill {

/// Turns one file's text into UTF-8. No other code knows about encodings.
class TextDecoder {
 public:
  /// `encoding` is a name that iconv knows. Without one the text is UTF-8, except that cells which are not
  /// are read as Windows-1252, as spreadsheets save it. `source` names the file in messages.
  TextDecoder(std::string source, std::string encoding);

  /// For a file that starts with these four bytes. A byte-order mark wins over `encoding`.
  static TextDecoder for_file(const std::string& source, const std::string& encoding, std::string_view start);

  /// Takes the file piece by piece. What is cut off at the end of a piece waits for the next.
  void append(std::string& out, std::string_view bytes, bool is_last, std::string_view cell_ends);
  std::string decode(std::string_view whole);
  /// For the strings of an array, which may be UTF-8 whatever the encoding of the user's text files is.
  std::string decode_unless_utf8(std::string_view whole);

  /// Tells the user how the text was read, unless that was as UTF-8.
  void report_to(TableInfo& table) const;

 private:
  std::size_t append_cells(std::string& out, bool is_last, std::string_view cell_ends);

  std::string source_;
  std::string encoding_;
  std::shared_ptr<void> converter_;
  std::string pending_;
  std::size_t offset_ = 0;  ///< Of pending_ in the file.
  std::size_t mark_bytes_ = 0;
  bool has_converted_ = false;
};

bool is_utf8(std::string_view text);

}  // namespace codistill
