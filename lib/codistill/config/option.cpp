#include "codistill/config/option.hpp"

#include <stdexcept>

#include "codistill/core/error.hpp"

namespace codistill {

Options joined(std::initializer_list<Options> lists) {
  Options all;
  for (const Options& list : lists) all.insert(all.end(), list.begin(), list.end());
  return all;
}

Options in_section(const std::string& title, Options options) {
  for (Option& option : options) option.section = title;
  return options;
}

std::optional<TableEntry> TableEntry::parse(const std::string& text) {
  const std::size_t colon = text.find(':'), equals = text.find('=');
  if (equals == std::string::npos || colon > equals) return std::nullopt;
  return TableEntry{text.substr(0, colon), text.substr(colon + 1, equals - colon - 1),
                    text.substr(equals + 1)};
}

void read_settings(const Settings& settings, const Options& options, const std::string& source) {
  for (const Option& option : options) {
    const auto given = settings.find(option.name);
    if (given == settings.end()) continue;
    if (option.value.clear) option.value.clear();
    for (const std::string& text : given->second) {
      try {
        option.value.read(text);
      } catch (const std::invalid_argument& expected) {
        throw bad_input("{} is \"{}\", but must be {}.",
                        source.empty() ? option.spelling() : source + ": " + option.name, text,
                        expected.what());
      }
    }
  }
}

}  // namespace codistill
