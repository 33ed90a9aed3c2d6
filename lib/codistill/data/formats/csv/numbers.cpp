#include "codistill/data/formats/csv/numbers.hpp"

#include <fmt/core.h>

#include "codistill/core/text.hpp"

namespace codistill {
namespace {

bool drop_prefix(std::string_view& text, std::initializer_list<std::string_view> prefixes) {
  for (const std::string_view prefix : prefixes) {
    if (!text.starts_with(prefix)) continue;
    text.remove_prefix(prefix.size());
    return true;
  }
  return false;
}

std::size_t move_digits(std::string_view& text, std::string& to) {
  std::size_t count = 0;
  while (count < text.size() && text[count] >= '0' && text[count] <= '9') ++count;
  to += text.substr(0, count);
  text.remove_prefix(count);
  return count;
}

char other_mark(char mark) { return mark == '.' ? ',' : '.'; }

/// A sign, digits that may be grouped in threes, decimals, an exponent.
std::optional<double> with_mark(std::string_view cell, char mark) {
  std::string plain = drop_prefix(cell, {"-", "\u2212"}) ? "-" : "";
  if (plain.empty()) drop_prefix(cell, {"+"});
  const bool starts_with_zero = cell.starts_with('0');
  const std::size_t leading = move_digits(cell, plain);
  const char other = other_mark(mark);
  while (drop_prefix(cell, {{&other, 1}, " ", "'", "\u00A0", "\u202F", "\u2009", "\u2019"})) {
    if (leading < 1 || leading > 3 || starts_with_zero || move_digits(cell, plain) != 3) return std::nullopt;
  }
  std::size_t decimals = 0;
  if (drop_prefix(cell, {{&mark, 1}})) {
    decimals = move_digits(cell, plain += '.');
    if (decimals == 0 && mark == ',') return std::nullopt;
  }
  if (leading + decimals == 0) return std::nullopt;
  bool is_tiny = false;
  if (drop_prefix(cell, {"e", "E"})) {
    is_tiny = drop_prefix(cell, {"-", "\u2212"});
    if (!is_tiny) drop_prefix(cell, {"+"});
    if (move_digits(cell, plain += is_tiny ? "e-" : "e") == 0) return std::nullopt;
  }
  if (!cell.empty()) return std::nullopt;
  return parse_number<double>(plain).value_or(is_tiny ? 0 : INFINITY);
}

}  // namespace

void NumberReader::learn_from(std::string_view cell) {
  const bool fits_points = with_mark(cell, '.').has_value();
  if (fits_points == with_mark(cell, ',').has_value()) return;
  const char mark = fits_points ? '.' : ',';
  if (mark_ == 0) mark_ = mark;
  if (mark == mark_ && cell.find(other_mark(mark)) != std::string_view::npos) groups_digits_ = true;
}

std::optional<double> NumberReader::read_any(std::string_view cell) {
  if (mark_ == '.') {
    if (const auto value = parse_number<double>(cell); value && std::isfinite(*value)) return value;
  }
  const bool has_point = cell.find('.') != std::string_view::npos;
  const bool has_comma = cell.find(',') != std::string_view::npos;
  if (!has_point && !has_comma) return with_mark(cell, '.');
  if (mark_ == 0 || (mark_ == '.' ? has_comma : has_point)) {
    learn_from(cell);
    if (mark_ == 0 && !has_comma && !points_are_ambiguous_ && with_mark(cell, '.')) mark_ = '.';
    if (mark_ == 0 || (!groups_digits_ && (mark_ == '.' ? has_comma : has_point))) return std::nullopt;
  }
  return with_mark(cell, mark_);
}

std::string NumberReader::objection_to(std::string_view cell) const {
  const auto with_points = with_mark(cell, '.');
  const auto with_commas = with_mark(cell, ',');
  if (with_points && with_commas) {
    return fmt::format(
        "which could be {} or {}. Save the file with decimal points and no thousands separators",
        *with_points, *with_commas);
  }
  return fmt::format("but the numbers before it have decimal {}. Write all alike",
                     mark_ == '.' ? "points" : "commas");
}

bool is_number(std::string_view cell) { return with_mark(cell, '.') || with_mark(cell, ','); }

std::optional<double> truth_value(std::string_view cell) {
  if (cell.size() != 4 && cell.size() != 5) return std::nullopt;
  const std::string word = lower_case(std::string(cell));
  if (word == "true") return 1;
  return word == "false" ? std::optional(0.0) : std::nullopt;
}

bool means_missing(std::string_view cell) {
  constexpr std::array kWords{"",     "na", "n/a", "#n/a", "<na>", "nan", "-nan",
                              "null", "?",  "\\n", "inf",  "-inf", "n.a."};
  return std::ranges::find(kWords, lower_case(std::string(cell))) != kWords.end() ||
         (cell.starts_with('#') && (cell.ends_with('!') || cell.ends_with('?')));
}

}  // namespace codistill
