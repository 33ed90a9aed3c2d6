#include <array>

#include "codistill/core/error.hpp"
#include "codistill/core/text.hpp"
#include "codistill/data/formats/raw/raw_array.hpp"
#include "codistill/data/limits.hpp"

namespace codistill {
namespace {

/// A Python dictionary, such as {'descr': '<f4', 'fortran_order': False, 'shape': (200, 12), }.
class NpyHeader {
 public:
  NpyHeader(std::string text, std::string source) : text_(std::move(text)), source_(std::move(source)) {
    std::erase(text_, ' ');
    std::ranges::replace(text_, '"', '\'');
  }

  RawHeader parse() const {
    RawHeader header = element_type();
    const std::string_view order = after("'fortran_order':");
    header.is_column_major = order.starts_with("True");
    if (!header.is_column_major && !order.starts_with("False")) throw damaged();
    std::vector<std::string> extents = split(until(')', after("'shape':(")), ',');
    if (extents.back().empty()) extents.pop_back();
    for (std::string& extent : extents) {
      if (extent.ends_with('L')) extent.pop_back();  // From Python 2.
      header.shape.push_back(parse_number<Index>(extent).value_or(-1));
      if (header.shape.back() < 0) throw damaged();
    }
    return header;
  }

 private:
  RawHeader element_type() const {
    if (after("'descr':").starts_with('[')) {
      throw bad_input("{} holds records with named fields. Save the features and the labels as plain arrays.",
                      source_);
    }
    const std::string_view type = until('\'', after("'descr':'"));
    if (type.size() < 2 || std::string_view("<>|=").find(type[0]) == std::string_view::npos) throw damaged();
    const char kind = type[1];
    if (kind == 'O') {
      throw bad_input("{} holds pickled Python objects. Save it with .astype(str) or .astype(\"float32\").",
                      source_);
    }
    const Index size = parse_number<int>(type.substr(2)).value_or(0);
    const bool is_text = (kind == 'S' || kind == 'U') && size > 0;
    if (is_text && size > limits::kLabelBytes) {
      throw bad_input("{} holds texts of {} letters, but the limit is {}.", source_, size,
                      limits::kLabelBytes);
    }
    const bool is_wide = size == 2 || size == 4 || size == 8;
    const bool is_integer = (kind == 'i' || kind == 'u') && (is_wide || size == 1);
    if (!is_text && !is_integer && !(kind == 'f' && is_wide) && !(kind == 'b' && size == 1)) {
      throw bad_input(
          "{} has the type {}, but must hold integers, floats of up to 64 bits, booleans or text.", source_,
          excerpt(type));
    }
    return {.kind = kind, .bytes = kind == 'U' ? 4 * size : size, .is_big_endian = type[0] == '>'};
  }

  std::string_view after(std::string_view key) const {
    const auto at = text_.find(key);
    if (at == std::string::npos) throw damaged();
    return std::string_view(text_).substr(at + key.size());
  }

  std::string_view until(char end, std::string_view text) const {
    if (text.find(end) == std::string_view::npos) throw damaged();
    return text.substr(0, text.find(end));
  }

  Error damaged() const { return bad_input("{} has a damaged NumPy header: {}.", source_, excerpt(text_)); }

  std::string text_;
  std::string source_;
};

}  // namespace

// Six magic bytes, a version of two, the header's length, the header, the values.
std::unique_ptr<Array> open_npy(const std::string& path, const std::string& shown_as) {
  auto file = std::make_unique<ByteFile>(path, shown_as);
  if (file->text_at(0, 6) != "\x93NUMPY") throw bad_input("{} is not a NumPy file.", shown_as);
  std::array<std::uint8_t, 6> start{};
  file->read(6, start.data(), start.size());
  if (start[0] < 1 || start[0] > 3) {
    throw bad_input("{} has version {} of NumPy's format, but codistill reads 1 to 3.", shown_as, start[0]);
  }
  const int length_bytes = start[0] == 1 ? 2 : 4;
  Index length = 0;
  for (int i = length_bytes; i > 0; --i) length = length << 8 | start[1 + i];
  if (length > limits::kNpyHeaderBytes) {
    throw bad_input("{} has a header of {} bytes, but the limit is {}.", shown_as, format_count(length),
                    format_count(limits::kNpyHeaderBytes));
  }
  std::string text(length, '\0');
  file->read(8 + length_bytes, text.data(), length);
  RawHeader header = NpyHeader(std::move(text), shown_as).parse();
  header.offset = 8 + length_bytes + length;
  return raw_array(std::move(file), header);
}

}  // namespace codistill
