#pragma once

#include <array>
#include <string>
#include <string_view>
#include <vector>

#include "codistill/data/formats/byte_file.hpp"
#include "codistill/data/formats/text_decoder.hpp"

namespace codistill {

/// Splits a text file into records of cells, and skips blank ones. It may be gzipped, with any line ends.
class CsvRecords {
 public:
  /// A space as the separator stands for any run of spaces and tabs.
  CsvRecords(const std::string& path, const std::string& shown_as, char separator,
             const std::string& encoding = "");

  /// False at the end of the file.
  bool next();
  /// Without their quotes and the spaces around them. Valid until next().
  const std::vector<std::string_view>& cells() const { return cells_; }
  /// Where the record starts, from 1.
  Index line() const { return line_; }
  /// A line of nothing but separators since the record before; 0 if there was none.
  Index emptied_line() const { return emptied_line_; }
  /// The same for an empty line.
  Index blank_line() const { return blank_line_; }
  bool spans_lines() const { return next_line_ > line_ + 1; }

 private:
  bool cut_record();
  const char* cut_quoted_cell(const char* at, Index& breaks);
  void read_more();
  void undouble_quotes();

  ByteFile file_;
  char separator_;
  std::array<bool, 256> ends_a_cell_{};
  TextDecoder decoder_;
  Index offset_ = 0;
  bool is_exhausted_ = false;
  std::string text_;
  std::size_t position_ = 0;
  Index line_ = 0;
  Index emptied_line_ = 0, blank_line_ = 0;
  Index next_line_ = 1;
  std::vector<std::string_view> cells_;
  std::vector<std::size_t> with_doubled_quotes_;
};

}  // namespace codistill
