#include "codistill/check/check.hpp"

#include "codistill/comm/agreement.hpp"
#include "codistill/core/text.hpp"
#include "command.hpp"

namespace codistill::app {
namespace {

constexpr const char* kDefaultTimeout = "60s";

/// Through MPI, so that a launcher cannot kill rank 0 before it has spoken.
ExitCode refuse(const Error& error) {
  return run_as_job(Seconds(60), [&](Job&) -> ExitCode { throw SharedError(error); });
}

ExitCode run_check(const Settings& settings) {
  const std::string text = value_of(settings, "timeout", kDefaultTimeout);
  const auto timeout = parse_duration(text);
  if (!timeout || *timeout < 1 || *timeout > 86400) {
    return refuse(bad_input("--timeout is \"{}\", but must be a time from 1s to 24h.", text));
  }
  const std::string folder = value_of(settings, "dir", ".");
  if (folder.empty()) return refuse(bad_input("--dir is empty, but must name a folder."));
  return check({folder, Seconds(*timeout), is_set(settings, "quick"), is_set(settings, "json")});
}

}  // namespace

Command check_command() {
  return {"check",
          "Verify that this installation, these devices and this network can train",
          {{"dir", Parameter::value, "DIR", "The folder in which to try a checkpoint", "."},
           {"quick", Parameter::flag, "", "Skip the speed measurements"},
           {"timeout", Parameter::value, "TIME", "How long each probe may take", kDefaultTimeout},
           json_flag()},
          run_check};
}

}  // namespace codistill::app
