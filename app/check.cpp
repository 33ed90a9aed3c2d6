#include "codistill/check/check.hpp"

#include "codistill/comm/agreement.hpp"
#include "codistill/core/text.hpp"
#include "codistill/train/options/resolve.hpp"
#include "command.hpp"

namespace codistill::app {
namespace {

constexpr const char* kDefaultTimeout = "60s";

ExitCode run_check(const Settings& settings) {
  const std::string text = value_of(settings, "timeout", kDefaultTimeout);
  const auto timeout = parse_duration(text);
  if (!timeout || *timeout < 1 || *timeout > 86400) {
    return refuse(bad_input("--timeout is \"{}\", but must be a time from 1s to 24h.", text));
  }
  const std::string folder = value_of(settings, "dir", ".");
  if (folder.empty()) return refuse(bad_input("--dir is empty, but must name a folder."));
  TrainOptions as_in_train;
  if (const auto error = failure_of([&] {
        apply_settings({{"transport", {value_of(settings, "transport", "auto")}}}, "", as_in_train);
      })) {
    return refuse(*error);
  }
  return check({folder, Seconds(*timeout), is_set(settings, "quick"), is_set(settings, "json"),
                as_in_train.transport});
}

}  // namespace

Command check_command() {
  return {"check",
          "Verify that this installation, these devices and this network can train",
          {{"dir", Parameter::value, "DIR", "The folder in which to try a checkpoint", "."},
           {"quick", Parameter::flag, "", "Skip the speed measurements"},
           {"timeout", Parameter::value, "TIME", "How long each probe may take", kDefaultTimeout},
           {"transport", Parameter::value, "auto|mpi|nccl", "auto is nccl on GPUs and mpi on CPUs", "auto"},
           json_flag()},
          run_check};
}

}  // namespace codistill::app
