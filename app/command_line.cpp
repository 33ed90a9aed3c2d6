#include <CLI/CLI.hpp>

#include "codistill/comm/agreement.hpp"
#include "codistill/comm/launch.hpp"
#include "codistill/core/console.hpp"
#include "codistill/core/system.hpp"
#include "codistill/core/text.hpp"
#include "codistill/storage/hdf5_handle.hpp"
#include "codistill/train/options/suggestion.hpp"
#include "command.hpp"

namespace codistill::app {
namespace {

std::string spelling(const Parameter& parameter) {
  return parameter.is_positional() ? parameter.name : "--" + parameter.name;
}

void declare(CLI::App& parser, const Command& command) {
  parser.allow_extras();  // They are reported below, with a suggestion.
  parser.require_subcommand(0, 1);
  for (const Parameter& parameter : command.parameters) {
    const std::string help = parameter.help;
    if (parameter.kind == Parameter::flag) {
      parser.add_flag(spelling(parameter), help)->group(parameter.section);
      continue;
    }
    CLI::Option* option = parser.add_option(spelling(parameter), help)->type_name(parameter.value_name);
    option->default_str(parameter.shown_default)->multi_option_policy(CLI::MultiOptionPolicy::TakeAll);
    if (!parameter.is_positional()) option->group(parameter.section);
    if (parameter.kind == Parameter::positionals) option->expected(1, -1)->allow_extra_args();
  }
  for (const Command& subcommand : command.subcommands) {
    declare(*parser.add_subcommand(subcommand.name, subcommand.help), subcommand);
  }
}

/// In `--data $UNSET --lr 1`, the parser takes --lr for the path.
void refuse_swallowed_options(const CLI::App& parser, const Command& command) {
  for (const Parameter& parameter : command.parameters) {
    for (const std::string& value : parser.get_option(spelling(parameter))->results()) {
      if (value.starts_with("--")) throw bad_input("{} needs a value before {}.", spelling(parameter), value);
    }
  }
}

void refuse_extras(const CLI::App& parser, const Command& command, const std::string& invocation) {
  std::vector<std::string> names;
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
    for (const Parameter& parameter : command.parameters) {
      if (!parameter.is_positional()) names.push_back(parameter.name);
    }
    throw bad_input("{} has no option {}. Did you mean --{}?", invocation, word, suggest_option(word, names));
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
  for (const Parameter& parameter : command.parameters) {
    const std::vector<std::string>& values = parser.get_option(spelling(parameter))->results();
    if (values.empty() && parameter.is_positional()) {
      throw bad_input("{} needs {}. See `{} --help`.", invocation, parameter.name, invocation);
    }
    if (values.empty()) continue;
    // The last one wins, so that a script can append to a standard command.
    const bool takes_all =
        parameter.kind == Parameter::repeatable || parameter.kind == Parameter::positionals;
    settings[parameter.name] = takes_all ? values : std::vector{values.back()};
  }
  return [&command, settings] { return command.run(settings); };
}

}  // namespace

std::string required_value(const Settings& settings, const std::string& name) {
  std::string value = value_of(settings, name);
  if (value.empty()) throw bad_input("--{} is missing or empty. See --help.", name);
  return value;
}

ExitCode refuse(const Error& error) {
  // Through MPI, or the launcher might kill rank 0 for the others' exit before it has spoken.
  if (was_launched()) return run_as_job(Seconds(60), [&](Job&) -> ExitCode { throw SharedError(error); });
  Console(true).error(error.what());
  return error.code();
}

ExitCode run_on_first_rank(const Settings& settings, const std::function<CommandResult()>& work) {
  if (launched_rank() != 0) return ExitCode::done;
  hdf5::initialize();
  const CommandResult answer = work();
  Console(true).result(is_set(settings, "json") ? answer.json : answer.text);
  return answer.code;
}

ExitCode run_command_line(int argc, char** argv, const std::vector<Command>& commands) {
  const Command program{.name = "codistill",
                        .help = "Trains neural networks on teams of MPI ranks that teach each other.",
                        .subcommands = commands};
  CLI::App parser(program.help, program.name);
  parser.set_version_flag("--version", fmt::format("codistill {}", version()), "Print the version and exit");
  parser.get_formatter()->column_width(42);
  declare(parser, program);

  std::function<ExitCode()> command;
  try {
    parser.parse(argc, argv);
    command = chosen(parser, program, program.name);
  } catch (const CLI::Success& help_or_version) {
    if (launched_rank() == 0) parser.exit(help_or_version);
    return ExitCode::done;
  } catch (const CLI::ParseError& error) {
    return refuse(in_plain_words(error));
  } catch (const Error& error) {
    return refuse(error);
  }
  return command();
}

}  // namespace codistill::app
