#include "codistill/core/text.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <array>
#include <cctype>
#include <cmath>
#include <numeric>
#include <span>
#include <tuple>
#include <utility>

namespace codistill {
namespace {

std::optional<double> parse_clock_time(std::string_view text) {
  const auto dash = text.find('-');
  const bool has_days = dash != std::string_view::npos;
  const auto days = has_days ? parse_number<unsigned>(text.substr(0, dash)) : 0U;
  const auto fields = split(has_days ? text.substr(dash + 1) : text, ':');
  if (!days || fields.size() > 3) return std::nullopt;
  double seconds = *days * 86400.0;
  double unit = has_days || fields.size() == 3 ? 3600 : 60;
  for (const auto& field : fields) {
    const auto value = parse_number<unsigned>(field);
    if (!value) return std::nullopt;
    seconds += *value * std::exchange(unit, unit / 60);
  }
  return seconds;
}

}  // namespace

std::optional<double> parse_duration(std::string_view text) {
  if (text.find(':') != std::string_view::npos) return parse_clock_time(text);
  if (const auto bare = parse_number<double>(text)) {
    return std::isfinite(*bare) && *bare >= 0 ? bare : std::nullopt;
  }
  constexpr std::array<std::pair<std::string_view, double>, 6> kUnits{
      {{"ms", 1e-3}, {"min", 60}, {"s", 1}, {"m", 60}, {"h", 3600}, {"d", 86400}}};
  double seconds = 0;
  do {
    const auto digits = std::min(text.find_first_not_of("0123456789."), text.size());
    const auto value = parse_number<double>(text.substr(0, digits));
    text.remove_prefix(std::min(text.find_first_not_of(' ', digits), text.size()));
    const auto* unit =
        std::ranges::find_if(kUnits, [&](const auto& known) { return text.starts_with(known.first); });
    if (!value || unit == kUnits.end()) return std::nullopt;
    seconds += *value * unit->second;
    text.remove_prefix(std::min(text.find_first_not_of(' ', unit->first.size()), text.size()));
  } while (!text.empty());
  return seconds;
}

std::string format_duration(double seconds) {
  if (seconds < 10) return fmt::format("{:g} s", std::round(seconds * 10) / 10);
  if (seconds < 120) return fmt::format("{:.0f} s", seconds);
  if (seconds < 7200) return fmt::format("{:.0f} min", seconds / 60);
  if (seconds < 172800) return fmt::format("{:.1f} h", seconds / 3600);
  return fmt::format("{:.0f} days", seconds / 86400);
}

std::string format_bytes(double bytes) {
  if (bytes < 1000) return fmt::format("{:.0f} B", bytes);
  for (const char* unit : {"kB", "MB", "GB", "TB"}) {
    bytes /= 1000;
    if (bytes < 1000) return fmt::format("{:.1f} {}", bytes, unit);
  }
  return fmt::format("{:.3g} PB", bytes / 1000);
}

std::string format_loss(std::optional<double> loss) { return loss ? fmt::format("{:#.4g}", *loss) : ""; }

std::string format_percent(std::optional<double> share) {
  return share ? fmt::format("{:.2f}%", 100 * *share) : "";
}

std::string format_r2(std::optional<double> r2) {
  return !r2 ? "" : *r2 > -100 ? fmt::format("{:.4f}", *r2) : fmt::format("{:.3g}", *r2);
}

std::string format_perplexity(std::optional<double> perplexity) {
  if (!perplexity) return "";
  return *perplexity < 1e9 ? fmt::format("{:.2f}", *perplexity) : fmt::format("{:.3g}", *perplexity);
}

std::string format_shape(const Shape& shape) { return fmt::format("[{}]", fmt::join(shape, ", ")); }

std::string format_count(Index count) {
  std::string digits = std::to_string(count);
  for (auto at = std::ssize(digits) - 3; at > (count < 0 ? 1 : 0); at -= 3) digits.insert(at, ",");
  return digits;
}

std::string counted(Index count, std::string_view noun) {
  return fmt::format("{} {}{}", format_count(count), noun, count == 1 ? "" : "s");
}

std::string format_list(const std::vector<std::string>& items, std::size_t most) {
  if (items.size() < 2) return items.empty() ? "nothing" : items.front();
  const bool cut = items.size() > most;
  const auto listed = items.begin() + static_cast<Index>(cut ? most : items.size() - 1);
  const std::string last = cut ? fmt::format("{} more", items.size() - most) : items.back();
  return fmt::format("{} and {}", fmt::join(items.begin(), listed, ", "), last);
}

std::string format_ranks(const std::vector<int>& ranks) {
  std::vector<std::string> runs;
  for (std::size_t first = 0; first < ranks.size();) {
    std::size_t last = first;
    while (last + 1 < ranks.size() && ranks[last + 1] == ranks[last] + 1) ++last;
    if (last - first < 3) last = first;
    runs.push_back(last == first ? std::to_string(ranks[first])
                                 : fmt::format("{}-{}", ranks[first], ranks[last]));
    first = last + 1;
  }
  return (ranks.size() == 1 ? "rank " : "ranks ") + format_list(runs);
}

std::string format_table(std::vector<std::vector<std::string>> rows) {
  std::vector<std::size_t> widths;
  for (auto& row : rows) {
    std::ranges::transform(row, row.begin(), printable);
    widths.resize(std::max(widths.size(), row.size()));
    for (std::size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  std::vector<std::string> lines;
  for (const auto& row : rows) {
    std::string& line = lines.emplace_back();
    for (std::size_t i = 0; i < row.size(); ++i) line += fmt::format("{:<{}}", row[i], widths[i] + 2);
    line.erase(line.find_last_not_of(' ') + 1);
  }
  return fmt::format("{}", fmt::join(lines, "\n"));
}

std::vector<std::string> split(std::string_view text, char separator) {
  std::vector<std::string> fields;
  for (std::size_t start = 0; start <= text.size();) {
    const auto end = std::min(text.find(separator, start), text.size());
    fields.emplace_back(text.substr(start, end - start));
    start = end + 1;
  }
  return fields;
}

std::string to_hex(std::string_view bytes) {
  return fmt::format(
      "{:02x}", fmt::join(std::span(reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size()), ""));
}

std::string from_hex(std::string_view digits) {
  std::string bytes(digits.size() / 2, '\0');
  for (std::size_t i = 0; i < bytes.size(); ++i)
    std::from_chars(digits.data() + 2 * i, digits.data() + 2 * i + 2,
                    reinterpret_cast<unsigned char&>(bytes[i]), 16);
  return bytes;
}

std::string replaced(std::string_view text, std::string_view from, std::string_view to) {
  std::string result;
  for (std::size_t at = 0; (at = text.find(from)) != std::string_view::npos;
       text.remove_prefix(at + from.size()))
    result.append(text.substr(0, at)).append(to);
  return result.append(text);
}

std::string lower_case(std::string text) {
  for (char& letter : text) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  return text;
}

std::string printable(std::string_view text) {
  std::string shown;
  for (std::size_t at = 0; at < text.size(); ++at) {
    const auto byte = [&](std::size_t ahead) -> unsigned {
      return at + ahead < text.size() ? static_cast<unsigned char>(text[at + ahead]) : 0;
    };
    // In UTF-8, U+0080 to U+009F are C2 and one byte, and U+2000 to U+2FFF are E2 and two.
    const unsigned mark = byte(0) == 0xE2 ? 0x2000 | (byte(1) & 0x3F) << 6 | (byte(2) & 0x3F) : 0;
    if (byte(0) < ' ' || byte(0) == 0x7F) {
      shown += text[at] == '\n' ? "\\n" : fmt::format("\\u{:04x}", byte(0));
    } else if (byte(0) == 0xC2 && byte(1) >= 0x80 && byte(1) <= 0x9F) {
      shown += fmt::format("\\u{:04x}", byte(1));
      at += 1;
    } else if ((mark >= 0x2028 && mark <= 0x202E) || (mark >= 0x2066 && mark <= 0x2069)) {
      shown += fmt::format("\\u{:04x}", mark);
      at += 2;
    } else {
      shown += text[at];
    }
  }
  return shown;
}

std::string excerpt(std::string_view text) {
  constexpr std::size_t kMostBytes = 60;
  std::size_t end = std::min(text.size(), kMostBytes);
  while (end > 0 && end < text.size() && (text[end] & 0xC0) == 0x80) --end;  // Not inside a letter.
  std::string shown(text.substr(0, end));
  std::ranges::replace_if(
      shown, [](unsigned char letter) { return letter < ' '; }, ' ');
  return fmt::format("\"{}{}\"", shown, end < text.size() ? "..." : "");
}

bool is_naturally_before(std::string_view a, std::string_view b) {
  const auto take_piece = [](std::string_view& text) {
    const auto digits = std::min(text.find_first_not_of("0123456789"), text.size());
    const auto zeros = std::min(text.find_first_not_of('0'), digits);
    const auto piece = digits == 0 ? std::tuple(text[0], std::size_t{0}, std::string_view())
                                   : std::tuple('0', digits - zeros, text.substr(zeros, digits - zeros));
    text.remove_prefix(std::max<std::size_t>(digits, 1));
    return piece;
  };
  std::string_view left = a;
  std::string_view right = b;
  while (!left.empty() && !right.empty()) {
    const auto first = take_piece(left);
    const auto second = take_piece(right);
    if (first != second) return first < second;
  }
  return left.empty() && right.empty() ? a < b : left.empty();
}

std::optional<double> parse_bytes(std::string_view text) {
  const auto digits = std::min(text.find_first_not_of("0123456789."), text.size());
  const auto count = parse_number<double>(text.substr(0, digits));
  std::string unit = lower_case(std::string(text.substr(digits)));
  std::erase(unit, ' ');
  if (!count || unit.empty() || unit == "b") return count;
  const auto power = std::string_view("kmgt").find(unit[0]);
  unit.erase(0, 1);
  if (power == std::string_view::npos || (!unit.empty() && unit != "b" && unit != "ib")) return std::nullopt;
  return *count * std::pow(unit == "b" ? 1000 : 1024, power + 1);
}

std::size_t edit_distance(std::string_view from, std::string_view to) {
  std::vector<std::size_t> row(to.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : from) {
    std::size_t diagonal = row[0]++;
    for (std::size_t j = 1; j <= to.size(); ++j) {
      const std::size_t replaced = diagonal + (letter == to[j - 1] ? 0 : 1);
      diagonal = std::exchange(row[j], std::min({replaced, row[j] + 1, row[j - 1] + 1}));
    }
  }
  return row.back();
}

std::string nearest(std::string_view word, const std::vector<std::string>& candidates) {
  // Someone who types "batch" means "batch-size", however many letters are missing.
  const auto distance = [&](const std::string& candidate) {
    const bool abbreviates = word.size() > 3 && candidate.find(word) != std::string::npos;
    return std::pair(abbreviates ? 0 : 1, edit_distance(word, candidate));
  };
  return *std::ranges::min_element(candidates,
                                   [&](const auto& a, const auto& b) { return distance(a) < distance(b); });
}

}  // namespace codistill
