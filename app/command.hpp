#pragma once

#include <memory>

#include "codistill/config/values.hpp"
#include "codistill/core/command_result.hpp"

// Commands describe themselves in these plain terms, so that only command_line.cpp compiles the parser.
namespace codistill {
struct ModelChoice;
}

namespace codistill::app {

struct Command {
  std::string name;
  std::string help;
  std::string example;
  Options options;
  /// Gets the options that were given.
  std::function<ExitCode(const Settings&)> run;
  std::vector<Command> subcommands;
};

/// Prints the error once, however many ranks there are, and returns its code. MPI must not have started.
ExitCode refuse(const Error& error);

/// Reads the settings into the options' variables. Returns the error of a bad or missing value.
std::optional<Error> read_command_line(const Settings& settings, const Options& options);

/// A command whose options are the fields of a Request.
template <class Request>
Command make_command(const char* name, const char* help, const char* example, Options (*bind)(Request&),
                     const std::type_identity_t<std::function<ExitCode(const Request&)>>& run) {
  const auto request = std::make_shared<Request>();
  const Options options = bind(*request);
  return {name, help, example, options, [=](const Settings& settings) {
            const auto error = read_command_line(settings, options);
            return error ? refuse(*error) : run(*request);
          }};
}

inline Option json_option(bool& json) {
  return {"json", Option::free, values::flag(json), "Print the result as one JSON document"};
}

inline Option output_option(std::string& path, const char* help) {
  return {"output", Option::required, values::text(path, "FILE"), help};
}

/// The options that choose a saved model. `files` are the kinds of file that the command takes.
Options choice_options(ModelChoice& choice, const char* files);

/// For work that needs no MPI. Under a launcher, rank 0 does it, and its exit code is the job's.
ExitCode run_on_first_rank(bool json, const std::function<CommandResult()>& work);

/// Parses the command line and runs the command that it names. Help and version need no MPI.
ExitCode run_command_line(int argc, char** argv, const std::vector<Command>& commands);

Command train_command();
Command check_command();
Command ckpt_command();
Command pack_command();
Command eval_command();
Command predict_command();
Command export_command();
Command generate_command();
Command tokenize_command();
Command report_command();
Command status_command();

}  // namespace codistill::app
