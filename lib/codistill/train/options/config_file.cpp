#include "codistill/train/options/config_file.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <toml++/toml.h>

#include <sstream>

#include "codistill/core/error.hpp"
#include "codistill/core/text.hpp"
#include "codistill/storage/files.hpp"
#include "codistill/storage/url.hpp"
#include "codistill/train/options/options.hpp"
#include "codistill/train/options/suggestion.hpp"

namespace codistill {
namespace {

using Form = OptionCodec::Form;

std::optional<std::string> scalar_text(const toml::node& node) {
  if (const auto* text = node.as_string()) return text->get();
  if (const auto* whole = node.as_integer()) return std::to_string(whole->get());
  if (const auto* real = node.as_floating_point()) return fmt::format("{}", real->get());
  if (const auto* truth = node.as_boolean()) return truth->get() ? "true" : "false";
  return std::nullopt;
}

std::vector<std::string> values_of(const OptionSpec& option, const toml::node& node,
                                   const std::string& line) {
  const bool is_repeatable = option.codec.form == Form::paths || option.codec.adds_up;
  const bool takes_list = is_repeatable || option.name == "hidden";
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

const OptionSpec& option_named(const std::string& key, const toml::node& node, const std::string& line) {
  std::vector<std::string> names;
  for (const OptionSpec& option : all_options()) {
    if (option.name == key) return option;
    names.push_back(option.name);
  }
  if (node.is_table()) {
    throw bad_input("{}: the options stand at the top of the file, not in a table [{}].", line, key);
  }
  throw bad_input("{}: there is no option \"{}\". Did you mean {}?", line, key, suggest_option(key, names));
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

}  // namespace

Settings parse_config(const std::string& text, const std::string& place) {
  if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF") || text.find('\0') < 4) {
    throw bad_input("{} is saved as UTF-16, but TOML must be UTF-8. Save it again with that encoding.",
                    place);
  }
  Settings settings;
  try {
    for (const auto& [key, node] : toml::parse(text)) {
      const std::string line = fmt::format("{} line {}", place, node.source().begin.line);
      const std::string name(key.str());
      const OptionSpec& option = option_named(name, node, line);
      settings[option.name] = values_of(option, node, line);
    }
  } catch (const toml::parse_error& error) {
    throw bad_input(
        "{} line {}, column {} is not valid TOML: {}. Lines look like: lr = 0.01, or: out = \"runs/first\"",
        place, error.source().begin.line, error.source().begin.column, error.description());
  }
  return settings;
}

Settings read_config(const std::string& path) {
  constexpr Index kLargestConfig = 1 << 20;
  std::optional<std::string> text;
  try {
    if (!is_regular_file(path) || file_size(path) <= kLargestConfig) text = read_file(path);
  } catch (const Error& error) {
    throw Error(ExitCode::bad_input, error.what());
  }
  if (!path_exists(path)) throw bad_input("cannot read {}: No such file or directory.", path);
  if (!text) throw bad_input("{} is larger than 1 MB, so it is not a config file.", path);
  return parse_config(*text, path);
}

std::string format_config(const TrainOptions& options) {
  std::string text;
  for (const OptionSection& section : option_sections()) {
    text += fmt::format("{}# {}\n", text.empty() ? "" : "\n", section.title);
    for (const OptionSpec& option : section.options) {
      const Form form = option.codec.form;
      const bool is_path = form == Form::path || form == Form::paths ||
                           (option.name == "resume" && options.resumes_from_file());
      std::vector<std::string> values = option.codec.show(options);
      for (std::string& value : values) {
        if (form != Form::number && form != Form::flag) {
          value = quoted(is_path ? absolute_url(value) : value);
        }
      }
      if (values.size() == 1) text += fmt::format("{} = {}\n", option.name, values.front());
      if (values.size() > 1) text += fmt::format("{} = [{}]\n", option.name, fmt::join(values, ", "));
    }
  }
  return text;
}

}  // namespace codistill
