#include "codistill/data/formats/csv/records.hpp"

#include <utility>

#include "codistill/core/error.hpp"
#include "codistill/core/text.hpp"
#include "codistill/data/limits.hpp"

namespace codistill {
namespace {

using namespace std::string_view_literals;

/// 0x1A is how DOS ended a file.
bool is_padding(char letter) { return letter == ' ' || letter == '\t' || letter == 0x1A; }

bool is_plain(char letter) { return static_cast<signed char>(letter) > ' '; }

std::string_view without_padding(std::string_view cell) {
  if (cell.empty() || (is_plain(cell.front()) && is_plain(cell.back()))) return cell;
  for (std::size_t before = 0; before != cell.size();) {
    before = cell.size();
    // A no-break space, a zero-width one, and the byte-order mark of a file that was appended.
    for (const auto padding : {" "sv, "\t"sv, "\x1A"sv, "\xC2\xA0"sv, "\xE2\x80\x8B"sv, "\xEF\xBB\xBF"sv}) {
      if (cell.starts_with(padding)) cell.remove_prefix(padding.size());
      if (cell.ends_with(padding)) cell.remove_suffix(padding.size());
    }
  }
  return cell;
}

}  // namespace

CsvRecords::CsvRecords(const std::string& path, const std::string& shown_as, char separator,
                       const std::string& encoding)
    : file_(path, shown_as),
      separator_(separator),
      decoder_(TextDecoder::for_file(shown_as, encoding, file_.text_at(0, 4))) {
  for (const char letter : {separator, separator == ' ' ? '\t' : '\0', '\n', '\r', '\0'}) {
    ends_a_cell_[static_cast<unsigned char>(letter)] = true;
  }
}

bool CsvRecords::next() {
  const auto is_empty = [](std::string_view cell) { return cell.empty(); };
  emptied_line_ = blank_line_ = 0;
  do {
    while (!cut_record()) read_more();
    undouble_quotes();
    if (!std::ranges::all_of(cells_, is_empty)) return true;
    (cells_.size() > 1 ? emptied_line_ : blank_line_) = line_;
  } while (position_ < text_.size() || !is_exhausted_);
  return false;
}

void CsvRecords::read_more() {
  text_.erase(0, std::exchange(position_, 0));
  if (std::ssize(text_) > limits::kLineBytes) {
    throw bad_input("{} line {} is longer than {}, which is the limit. Look for a quote that is not closed.",
                    file_.source(), next_line_, format_bytes(limits::kLineBytes));
  }
  // Growing by what is there keeps the attempts at a long line linear.
  const Index wanted = std::clamp<Index>(std::ssize(text_), 1 << 17, 1 << 23);
  const std::string bytes = file_.text_at(offset_, wanted);
  is_exhausted_ = std::ssize(bytes) < wanted;
  decoder_.append(text_, bytes, is_exhausted_);
  offset_ += std::ssize(bytes);
}

// False if the text runs out first. The zero byte that ends the string stops every loop.
bool CsvRecords::cut_record() {
  cells_.clear();
  with_doubled_quotes_.clear();
  const char* const end = text_.data() + text_.size();
  const char* at = text_.data() + position_;
  Index breaks = 1;
  for (;; ++at) {
    while (is_padding(*at) && (*at != separator_ || separator_ == ' ')) ++at;
    const char* after_quotes = *at == '"' ? cut_quoted_cell(at, breaks) : at;
    if (after_quotes == nullptr) return false;
    if (after_quotes == at) {
      const char* start = at;
      while (!ends_a_cell_[static_cast<unsigned char>(*at)]) ++at;
      if (at > start && is_plain(*start) && is_plain(at[-1])) {
        cells_.emplace_back(start, at);
      } else if (at > start || separator_ != ' ') {
        cells_.push_back(without_padding({start, at}));
      }
    } else {
      at = after_quotes;
    }
    if (*at == '\n' || *at == '\r' || *at == '\0') break;
    if (std::ssize(cells_) > limits::kCsvColumns) {
      throw bad_input("{} line {} has more than {} cells, which is the limit.", file_.source(), next_line_,
                      format_count(limits::kCsvColumns));
    }
  }
  if (!is_exhausted_ && at + 1 >= end) return false;
  if (*at == '\0' && at < end) {
    throw bad_input("{} line {} holds a zero byte, so it is no text. A data set is HDF5, NumPy, CSV or IDX.",
                    file_.source(), next_line_);
  }
  if (at < end) at += at[0] == '\r' && at[1] == '\n' ? 2 : 1;
  position_ = at - text_.data();
  line_ = std::exchange(next_line_, next_line_ + breaks);
  return true;
}

// Returns the end of the cell; `at` itself if more follows the closing quote; null if the text runs out.
const char* CsvRecords::cut_quoted_cell(const char* at, Index& breaks) {
  const char* const end = text_.data() + text_.size();
  const char* close = std::find(at + 1, end, '"');
  bool has_doubled_quotes = false;
  for (; close < end && close[1] == '"'; close = std::find(close + 2, end, '"')) has_doubled_quotes = true;
  if (close == end) {
    if (!is_exhausted_) return nullptr;
    throw bad_input("{} line {} opens a quote that is never closed.", file_.source(), next_line_);
  }
  const char* after = close + 1;
  while (is_padding(*after) && !ends_a_cell_[static_cast<unsigned char>(*after)]) ++after;
  if (!ends_a_cell_[static_cast<unsigned char>(*after)]) return at;
  if (has_doubled_quotes) with_doubled_quotes_.push_back(cells_.size());
  cells_.push_back(without_padding({at + 1, close}));
  breaks += std::count(at, close, '\n');
  return after;
}

void CsvRecords::undouble_quotes() {
  for (const std::size_t index : with_doubled_quotes_) {
    const std::string_view cell = cells_[index];
    char* const start = &text_[cell.data() - text_.data()];
    char* out = start;
    for (std::size_t i = 0; i < cell.size(); i += out[-1] == '"' ? 2 : 1) *out++ = cell[i];
    cells_[index] = {start, out};
  }
}

}  // namespace codistill
