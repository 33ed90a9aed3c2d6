#include "codistill/data/tags.hpp"

#include <set>

#include "codistill/core/text.hpp"

namespace codistill {
namespace {

constexpr const char* kTagSeparators = ",;|\n";

bool is_bracketed(const std::string& cell) {
  return (cell.starts_with('[') && cell.ends_with(']')) || (cell.starts_with('{') && cell.ends_with('}')) ||
         (cell.starts_with('(') && cell.ends_with(')') &&
          (cell.size() == 2 || cell.find(',') != std::string::npos));
}

bool are_split_at_spaces(const std::vector<std::string>& cells) {
  return std::ranges::none_of(cells, [](const std::string& cell) {
    return cell.find_first_of(kTagSeparators) != std::string::npos ||
           (is_bracketed(cell) && cell.find_first_of("'\"") != std::string::npos);
  });
}

}  // namespace

std::vector<std::string> split_tags(const std::string& cell, bool at_spaces) {
  if (cell == "set()") return {};
  const bool is_list = is_bracketed(cell);
  const std::string text = replaced(is_list ? cell.substr(1, cell.size() - 2) : cell, "\u00a0", " ");
  const std::string separators = kTagSeparators + std::string(at_spaces ? " \t\r\n" : "");
  std::vector<std::string> tags;
  for (std::size_t at = 0; (at = text.find_first_not_of(separators + " \t\r\n", at)) != std::string::npos;) {
    const bool is_quoted = is_list && (text[at] == '\'' || text[at] == '"');
    const std::size_t end =
        std::min(is_quoted ? text.find(text[at], at + 1) : text.find_first_of(separators, at), text.size());
    const std::size_t first = is_quoted ? at + 1 : at;
    const std::string tag = text.substr(first, end - first);
    if (!tag.empty()) tags.push_back(tag.substr(0, tag.find_last_not_of(" \t\r\n") + 1));
    at = end + 1;
  }
  return tags;
}

ClassList find_tags(const std::vector<std::string>& cells) {
  const bool at_spaces = are_split_at_spaces(cells);
  std::set<std::string> all;
  for (const std::string& cell : cells) {
    for (std::string& tag : split_tags(cell, at_spaces)) all.insert(std::move(tag));
  }
  ClassList tags{{all.begin(), all.end()}, {}};
  if (!tags.numbers()) return tags;
  std::ranges::sort(tags.names, {}, [](const std::string& name) { return parse_number<Index>(name); });
  tags.values = tags.numbers().value();
  return tags;
}

bool look_like_rows_of_bits(const std::vector<std::string>& cells) {
  const ClassList tags = find_tags(cells);
  const auto is_bit = [](const std::string& tag) {
    return parse_number<double>(tag) == 0 || parse_number<double>(tag) == 1 || tag == "True" ||
           tag == "False";
  };
  return std::ranges::all_of(tags.names, is_bit) && std::ranges::any_of(cells, [](const std::string& cell) {
           const std::vector<std::string> items = split_tags(cell, true);
           return std::set(items.begin(), items.end()).size() < items.size();
         });
}

bool look_like_tags(const std::vector<std::string>& cells) {
  if (std::ssize(cells) <= find_tags(cells).size()) return false;
  if (!are_split_at_spaces(cells)) return true;
  // In "very good" and "red circle", each word keeps its role. A tag stands anywhere, and alone too.
  std::set<std::string> alone, last;
  std::vector<std::vector<std::string>> lists;
  for (const std::string& cell : cells) {
    std::vector<std::string> words = split_tags(cell, true);
    if (words.size() == 1) alone.insert(words.front());
    if (words.size() < 2) continue;
    last.insert(words.back());
    lists.push_back(std::move(words));
  }
  return std::ranges::any_of(lists, [&](const std::vector<std::string>& words) {
    return last.contains(words.front()) ||
           std::ranges::all_of(words, [&](const std::string& word) { return alone.contains(word); });
  });
}

}  // namespace codistill
