#include "codistill/config/config_file.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <toml++/toml.h>

#include <sstream>
#include <utility>

#include "codistill/core/error.hpp"
#include "codistill/storage/files.hpp"
#include "codistill/storage/url.hpp"

namespace codistill {
namespace {

using Form = OptionValue::Form;

std::optional<std::string> scalar_text(const toml::node& node) {
  if (const auto* text = node.as_string()) return text->get();
  if (const auto* whole = node.as_integer()) return std::to_string(whole->get());
  if (const auto* real = node.as_floating_point()) return fmt::format("{}", real->get());
  if (const auto* truth = node.as_boolean()) return truth->get() ? "true" : "false";
  return std::nullopt;
}

std::vector<std::string> values_of(const Option& option, const toml::node& node, const std::string& line) {
  const bool is_repeatable = option.value.clear != nullptr;
  const bool takes_list = is_repeatable || option.value.is_list;
  const auto text_of = [&](const toml::node& item) {
    if (auto text = scalar_text(item)) return *text;
    throw bad_input("{}: {} takes a number, a quoted text, true or false.", line, option.name);
  };
  if (!node.is_array() || !takes_list) return {text_of(node)};
  std::vector<std::string> values;
  for (const toml::node& item : *node.as_array()) values.push_back(text_of(item));
  if (is_repeatable) return values;
  return {values.empty() ? "none" : fmt::format("{}", fmt::join(values, ","))};
}

const Option& option_named(const std::string& key, const Options& options, const toml::node& node,
                           const std::string& line) {
  std::vector<std::string> names;
  for (const Option& option : options) {
    if (option.name == key) return option;
    names.push_back(option.name);
  }
  if (node.is_table()) {
    throw bad_input("{}: the options stand at the top of the file, not in a table [{}].", line, key);
  }
  const std::string meant = suggest_option(key, names);
  throw bad_input("{}: there is no option \"{}\".{}", line, key,
                  meant.empty() ? "" : " Did you mean " + meant + "?");
}

std::string line_of(const toml::node& node, const std::string& source) {
  return fmt::format("{} line {}", source, node.source().begin.line);
}

std::vector<std::string> entries_of(const Option& outer, const toml::table& tables, const Options& options,
                                    const std::string& source) {
  std::vector<std::string> entries;
  for (const auto& [name, table] : tables) {
    if (!table.is_table()) {
      throw bad_input("{}: {} must stand in a numbered table, such as [{}.1].", line_of(table, source),
                      name.str(), outer.name);
    }
    for (const auto& [key, node] : *table.as_table()) {
      const std::string line = line_of(node, source), key_text(key.str());
      const Option& option = option_named(key_text, options, node, line);
      for (const std::string& value : values_of(option, node, line))
        entries.push_back(TableEntry{std::string(name.str()), option.name, value}.text());
    }
  }
  return entries;
}

/// Always in TOML's double quotes. A path need not be UTF-8, but TOML must.
std::string quoted(const std::string& text) {
  std::ostringstream out;
  out << toml::toml_formatter(toml::value<std::string>(text), toml::format_flags::allow_unicode_strings);
  try {
    if (toml::parse("key = " + out.str())["key"].value<std::string>() == text) return out.str();
  } catch (const toml::parse_error&) {
  }
  throw bad_input("the name \"{}\" is not UTF-8, so config.toml could not hold it. Rename it.", text);
}

std::string as_toml(const std::string& value, Form form) {
  if (form == Form::path) return quoted(absolute_url(value));
  return form == Form::text ? quoted(value) : value;
}

/// An empty path stands for none.
std::string format_tables(const Option& outer, const Options& options) {
  std::string text, table;
  for (const std::string& shown : outer.value.show()) {
    const TableEntry entry = TableEntry::parse(shown).value();
    if (std::exchange(table, entry.table) != entry.table)
      text += fmt::format("\n[{}.{}]\n", outer.name, table);
    const OptionValue& value = std::ranges::find(options, entry.key, &Option::name)->value;
    const Form form = entry.value.empty() ? Form::text : value.form_of(entry.value);
    text += fmt::format("{} = {}\n", entry.key, as_toml(entry.value, form));
  }
  return text;
}

}  // namespace

Settings parse_config(const std::string& text, const Options& options, const std::string& source) {
  if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF") || text.find('\0') < 4) {
    throw bad_input("{} is saved as UTF-16, but TOML must be UTF-8. Save it again with that encoding.",
                    source);
  }
  Settings settings;
  try {
    for (const auto& [key, node] : toml::parse(text)) {
      const std::string line = line_of(node, source);
      const std::string name(key.str());
      const Option& option = option_named(name, options, node, line);
      const bool has_tables = option.value.form == Form::tables && node.is_table();
      settings[option.name] =
          has_tables ? entries_of(option, *node.as_table(), options, source) : values_of(option, node, line);
    }
  } catch (const toml::parse_error& error) {
    throw bad_input(
        "{} line {}, column {} is not valid TOML: {}. Lines look like: lr = 0.01, or: out = \"runs/first\"",
        source, error.source().begin.line, error.source().begin.column, error.description());
  }
  return settings;
}

Settings read_config(const std::string& path, const Options& options) {
  constexpr Index kLargestConfig = 1 << 20;
  std::optional<std::string> text;
  try {
    if (!is_regular_file(path) || file_size(path) <= kLargestConfig) text = read_file(path);
  } catch (const Error& error) {
    throw Error(ExitCode::bad_input, error.what());
  }
  if (!path_exists(path)) throw bad_input("cannot read {}: No such file or directory.", path);
  if (!text) throw bad_input("{} is larger than 1 MB, so it is not a config file.", path);
  return parse_config(*text, options, path);
}

std::string format_config(const Options& options) {
  std::string text;
  std::string section;
  std::string tables;  // They come last, since every key below a table belongs to it.
  for (const Option& option : options) {
    if (std::exchange(section, option.section) != option.section)
      text += fmt::format("{}# {}\n", text.empty() ? "" : "\n", section);
    if (option.value.form == Form::tables) {
      tables += format_tables(option, options);
      continue;
    }
    std::vector<std::string> values = option.value.show();
    for (std::string& value : values) value = as_toml(value, option.value.form_of(value));
    if (values.size() == 1) text += fmt::format("{} = {}\n", option.name, values.front());
    if (values.size() > 1) text += fmt::format("{} = [{}]\n", option.name, fmt::join(values, ", "));
  }
  return text + tables;
}

}  // namespace codistill
