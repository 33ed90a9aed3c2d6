#include <CLI/CLI.hpp>

#include "codistill/comm/agreement.hpp"
#include "codistill/comm/launch.hpp"
#include "codistill/config/option.hpp"
#include "codistill/core/console.hpp"
#include "codistill/core/system.hpp"
#include "codistill/core/text.hpp"
#include "codistill/storage/hdf5_handle.hpp"
#include "command.hpp"

namespace codistill::app {
namespace {

constexpr int kNameColumns = 36;

/// What the option is, and then its default or that it is required, in lines that fit a terminal.
std::string help_of(const Option& option) {
  constexpr std::size_t kTextColumns = 64;
  const std::vector<std::string> shown = option.value.show();
  const bool shows_default =
      !shown.empty() && option.default_text.empty() && option.value.form != OptionValue::Form::flag;
  const std::string by_default = shows_default ? shown.front() : option.default_text;
  std::vector<std::string> words = split(option.help, ' ');
  if (option.rule == Option::required) words.emplace_back("[required]");
  if (!by_default.empty()) words.push_back(fmt::format("[default: {}]", by_default));

  std::string text;
  std::size_t line_start = 0;
  for (const std::string& word : words) {
    const bool fits = text.size() - line_start + word.size() < kTextColumns;
    if (!text.empty()) text += fits ? ' ' : '\n';
    if (!fits) line_start = text.size();
    text += word;
  }
  return text;
}

void declare(CLI::App& parser, const Command& command) {
  parser.allow_extras();  // They are reported below, with a suggestion.
  parser.require_subcommand(0, 1);
  for (const Option& option : command.options) {
    const std::string help = help_of(option);
    if (option.value.form == OptionValue::Form::flag) {
      parser.add_flag(option.spelling(), help)->group(option.section);
      continue;
    }
    CLI::Option* declared = parser.add_option(option.spelling(), help)
                                ->type_name(option.is_positional() ? "" : option.value.placeholder);
    declared->multi_option_policy(CLI::MultiOptionPolicy::TakeAll);
    if (!option.is_positional()) declared->group(option.section);
    if (option.is_positional() && option.value.clear) declared->expected(1, -1)->allow_extra_args();
  }
  for (const Command& subcommand : command.subcommands) {
    declare(*parser.add_subcommand(subcommand.name, subcommand.help), subcommand);
  }
}

/// The example of the innermost command that was named.
const std::string& example_of(const CLI::App& parser, const Command& command) {
  for (const Command& subcommand : command.subcommands) {
    const CLI::App& inner = *parser.get_subcommand(subcommand.name);
    if (inner.parsed()) return example_of(inner, subcommand);
  }
  return command.example;
}

/// In `--data $UNSET --lr 1`, the parser takes --lr for the path.
void refuse_swallowed_options(const CLI::App& parser, const Command& command) {
  for (const Option& option : command.options) {
    for (const std::string& value : parser.get_option(option.spelling())->results()) {
      if (value.starts_with("--")) throw bad_input("{} needs a value before {}.", option.spelling(), value);
    }
  }
}

void refuse_extras(const CLI::App& parser, const Command& command, const std::string& invocation) {
  std::vector<std::string> names;
  names.reserve(command.subcommands.size());
  for (const Command& subcommand : command.subcommands) names.push_back(subcommand.name);
  const auto extras = parser.remaining();
  if (extras.empty()) {
    if (names.empty() || !parser.get_subcommands().empty()) return;
    throw bad_input("{} needs one of the commands {}. See `{} --help`.", invocation, format_list(names),
                    invocation);
  }
  const std::string word = extras.front().substr(0, extras.front().find('='));
  if (word.starts_with('-')) {
    names = {"help"};
    if (parser.get_version_ptr() != nullptr) names.emplace_back("version");
    for (const Option& option : command.options) {
      if (!option.is_positional()) names.push_back(option.name);
    }
    const std::string meant = suggest_option(word, names);
    throw bad_input("{} has no option {}. {}", invocation, word,
                    meant.empty() ? fmt::format("See `{} --help`.", invocation)
                                  : fmt::format("Did you mean --{}?", meant));
  }
  if (names.empty()) {
    throw bad_input("{} did not expect \"{}\": an option takes one value, and a flag none. See `{} --help`.",
                    invocation, extras.front(), invocation);
  }
  throw bad_input("{} has no command {}. Did you mean {}?", invocation, word,
                  nearest(lower_case(word), names));
}

/// CLI11 says "--lr: 1 required RATE missing".
Error in_plain_words(const CLI::ParseError& error) {
  const std::string text = error.what();
  if (text.starts_with("--") && text.ends_with(" missing")) {
    return bad_input("{} needs a value. See --help.", text.substr(0, text.find(':')));
  }
  return bad_input("{}. See --help.", text);
}

/// The chosen command, bound to its settings.
std::function<ExitCode()> chosen(const CLI::App& parser, const Command& command,
                                 const std::string& invocation) {
  refuse_swallowed_options(parser, command);
  refuse_extras(parser, command, invocation);
  for (const Command& subcommand : command.subcommands) {
    const CLI::App& inner = *parser.get_subcommand(subcommand.name);
    if (inner.parsed()) return chosen(inner, subcommand, invocation + " " + subcommand.name);
  }
  Settings settings;
  for (const Option& option : command.options) {
    const std::vector<std::string>& values = parser.get_option(option.spelling())->results();
    if (values.empty() && option.is_positional()) {
      throw bad_input("{} needs {}. See `{} --help`.", invocation, option.name, invocation);
    }
    if (values.empty()) continue;
    // The last one wins, so that a script can append to a standard command.
    settings[option.name] = option.value.clear ? values : std::vector{values.back()};
    if ((option.name == "labels" || option.name == "features") && values.front() != values.back()) {
      throw bad_input("{0} is given twice. Give only one, or to name several, write {0} {1},{2}.",
                      option.spelling(), values.front(), values.back());
    }
    if (option.value.form != OptionValue::Form::flag) continue;
    std::string& state = settings[option.name].back();
    if (state == "1" || state == "yes" || state == "on") state = "true";
    if (state == "0" || state == "no" || state == "off") state = "false";
  }
  return [&command, settings] { return command.run(settings); };
}

}  // namespace

std::optional<Error> read_command_line(const Settings& settings, const Options& options) {
  return failure_of([&] {
    read_settings(settings, options);
    for (const Option& option : options) {
      if (option.rule == Option::required && !settings.contains(option.name))
        throw bad_input("{} is missing. See --help.", option.spelling());
    }
  });
}

ExitCode refuse(const Error& error) {
  // Through MPI, or the launcher might kill rank 0 for the others' exit before it has spoken.
  if (was_launched()) return run_as_job(Seconds(60), [&](Job&) -> ExitCode { throw SharedError(error); });
  Console(true).error(error.what());
  return error.code();
}

ExitCode run_on_first_rank(bool json, const std::function<CommandResult()>& work) {
  if (launched_rank() != 0) return ExitCode::done;
  hdf5::initialize();
  const CommandResult result = work();
  Console(true).result(json ? result.json : result.text);
  return result.code;
}

ExitCode run_command_line(int argc, char** argv, const std::vector<Command>& commands) {
  const Command program{
      .name = "codistill",
      .help = "Trains neural networks on teams of MPI ranks that average their weights or teach each other.",
      .example = "codistill train --data train.h5 --out runs/first",
      .subcommands = commands};
  CLI::App parser(program.help, program.name);
  parser.set_version_flag("--version", fmt::format("codistill {}", version()), "Print the version and exit");
  parser.get_formatter()->column_width(kNameColumns);
  declare(parser, program);

  std::function<ExitCode()> command;
  try {
    parser.parse(argc, argv);
    command = chosen(parser, program, program.name);
  } catch (const CLI::CallForHelp&) {
    // The example is not CLI11's footer, which newer versions wrap, so that it could not be pasted.
    Console(launched_rank() == 0)
        .result(fmt::format("{}Example:\n    {}", parser.help(), example_of(parser, program)));
    return ExitCode::done;
  } catch (const CLI::Success& version_request) {
    Console(launched_rank() == 0).result(version_request.what());
    return ExitCode::done;
  } catch (const CLI::ParseError& error) {
    return refuse(in_plain_words(error));
  } catch (const Error& error) {
    return refuse(error);
  }
  return command();
}

}  // namespace codistill::app
