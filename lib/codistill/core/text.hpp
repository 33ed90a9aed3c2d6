#pragma once

#include <charconv>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "codistill/core/index.hpp"

namespace codistill {

/// The number that the whole of `text` spells, in any locale.
template <class T>
std::optional<T> parse_number(std::string_view text) {
  T value{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  return error == std::errc() && end == text.data() + text.size() ? std::optional(value) : std::nullopt;
}

/// The seconds in "90s", "1.5h", "1h30m", "500ms" or "2d"; in Slurm's "1-12:00:00" and "30:00"; or in a bare
/// "90".
std::optional<double> parse_duration(std::string_view text);

std::string format_duration(double seconds);
std::string format_bytes(double bytes);
/// These are empty for nothing.
std::string format_loss(std::optional<double> loss);
std::string format_percent(std::optional<double> share);
std::string format_r2(std::optional<double> r2);
std::string format_perplexity(std::optional<double> perplexity);
std::string format_shape(const Shape& shape);

/// "1,234,567".
std::string format_count(Index count);

/// "1 rank", "2 ranks".
std::string counted(Index count, std::string_view noun);

/// "a, b and c". Items beyond `most` are only counted.
std::string format_list(const std::vector<std::string>& items, std::size_t most = 12);

/// "rank 3", "ranks 4, 6 and 7", "ranks 0-11 and 13".
std::string format_ranks(const std::vector<int>& ranks);

/// Rows of printable() cells as aligned columns, without a final newline.
std::string format_table(std::vector<std::vector<std::string>> rows);

std::vector<std::string> split(std::string_view text, char separator);
std::string lower_case(std::string text);
/// With each `from` replaced.
std::string replaced(std::string_view text, std::string_view from, std::string_view to);

std::string to_hex(std::string_view bytes);
std::string from_hex(std::string_view digits);

/// With line breaks, control characters and the marks that reverse text written as JSON's escapes, such as \n
/// and \u001b. A name from a file then cannot forge a line or drive the terminal.
std::string printable(std::string_view text);

/// Some of a file's content, fit for a message: in quotes, short, and on one line.
std::string excerpt(std::string_view text);

/// Whether `a` comes first when digits count as numbers: "part2" before "part10".
bool is_naturally_before(std::string_view a, std::string_view b);

/// The bytes in "500MB", "2G" or "1.5 GiB". Units with an i, and single letters as in Slurm, count in 1024s.
std::optional<double> parse_bytes(std::string_view text);

std::size_t edit_distance(std::string_view from, std::string_view to);

/// The candidate that is fewest edits away from `word`.
std::string nearest(std::string_view word, const std::vector<std::string>& candidates);

}  // namespace codistill
