#pragma once

#include <functional>
#include <string>
#include <vector>

#include "codistill/core/command_result.hpp"
#include "codistill/core/error.hpp"
#include "codistill/train/options/option_table.hpp"

// Commands describe themselves in these plain terms, so that only command_line.cpp compiles the parser.
namespace codistill::app {

struct Parameter {
  enum Kind { value, repeatable, flag, positional, positionals };

  std::string name;  ///< Without dashes.
  Kind kind;
  std::string value_name;
  std::string help;
  std::string shown_default;
  std::string section = "Options";

  bool is_positional() const { return kind == positional || kind == positionals; }
};

struct Command {
  std::string name;
  std::string help;
  std::vector<Parameter> parameters;
  /// Gets the parameters that were given; a flag has the value "true" or "false". Positionals are always
  /// there.
  std::function<ExitCode(const Settings&)> run;
  std::vector<Command> subcommands;
};

inline Parameter json_flag() {
  return {"json", Parameter::flag, "", "Print the result as one JSON document"};
}

inline std::string value_of(const Settings& settings, const std::string& name,
                            const std::string& otherwise = "") {
  const auto given = settings.find(name);
  return given == settings.end() ? otherwise : given->second.back();
}

inline bool is_set(const Settings& settings, const std::string& flag) {
  return value_of(settings, flag) == "true";
}

/// The value of an option that the command cannot do without.
std::string required_value(const Settings& settings, const std::string& name);

/// Prints the error once, however many ranks there are, and returns its code. MPI must not have started.
ExitCode refuse(const Error& error);

/// For work that needs no MPI. Under a launcher, the first rank does it, and its code is the job's. The
/// answer is printed in the form that --json asks for.
ExitCode run_on_first_rank(const Settings& settings, const std::function<CommandResult()>& work);

/// Parses the command line and runs the command that it names. Help and version need no MPI.
ExitCode run_command_line(int argc, char** argv, const std::vector<Command>& commands);

Command train_command();
Command check_command();
Command ckpt_command();
Command pack_command();
Command eval_command();
Command predict_command();
Command export_command();
Command report_command();

}  // namespace codistill::app
