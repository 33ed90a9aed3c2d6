#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace codistill {

/// Reads an option's text into the variable that it is bound to, and shows that variable as text again.
/// config/values.hpp makes them.
struct OptionValue {
  /// Decides how TOML writes it. A flag takes no value on the command line.
  /// A value of `tables` is NAME:KEY=VALUE, where KEY is another option. TOML has it in the table
  /// [option.NAME].
  enum class Form { number, text, path, flag, tables };

  Form form;
  std::string placeholder;  ///< For --help.
  /// Throws std::invalid_argument, which says what the value must be.
  std::function<void(const std::string&)> read;
  /// Nothing where the option is not set.
  std::function<std::vector<std::string>()> show;
  /// Only for an option that may be given several times: forgets the values so far.
  std::function<void()> clear = {};
  bool is_list = false;  ///< Its text is items with commas between them, which TOML may give as an array.
  /// For an option of the form `path` that also takes words, such as --resume auto: whether a value is one.
  std::function<bool(const std::string&)> is_word = {};

  Form form_of(const std::string& value) const { return is_word && is_word(value) ? Form::text : form; }
};

/// An option of any command. One row serves the command line, --help, config files and checkpoints.
struct Option {
  enum Rule {
    free,
    fixed,  ///< It changes the arithmetic, so a resumed run must keep it.
    required
  };

  std::string name;  ///< Without dashes. One in capitals is a positional argument.
  Rule rule;
  OptionValue value;
  std::string help;
  std::string default_text = {};  ///< For --help, where the value does not show what the default means.
  std::string section = "Options";

  bool is_positional() const { return name.front() >= 'A' && name.front() <= 'Z'; }
  std::string spelling() const { return is_positional() ? name : "--" + name; }
};

/// The variables that they are bound to must outlive them.
using Options = std::vector<Option>;

Options joined(std::initializer_list<Options> lists);
Options in_section(const std::string& title, Options options);

/// The parts of a value of the form `tables`.
struct TableEntry {
  /// Nothing unless it has all three.
  static std::optional<TableEntry> parse(const std::string& text);
  std::string text() const { return table + ":" + key + "=" + value; }

  std::string table, key, value;
};

/// Options as the user gave them: each name with its values, still as text.
using Settings = std::map<std::string, std::vector<std::string>>;

/// Reads the settings that belong to the options. Errors name them as keys of `source`, or else as flags.
void read_settings(const Settings& settings, const Options& options, const std::string& source = "");

/// The one of `names` that somebody who typed `word` most likely meant, or nothing. Names have no leading
/// dashes.
std::string suggest_option(const std::string& word, const std::vector<std::string>& names);

}  // namespace codistill
