#include "codistill/checkpoint/maintenance.hpp"
#include "codistill/comm/launch.hpp"
#include "codistill/core/console.hpp"
#include "codistill/core/text.hpp"
#include "codistill/storage/hdf5_handle.hpp"
#include "command.hpp"

namespace codistill::app {
namespace {

using Action = std::function<Answer(const std::string& path, const Settings&)>;

Command checkpoint_command(const char* name, const char* help, const Action& action,
                           std::vector<Parameter> extra = {}) {
  extra.push_back({"PATH", Parameter::positional, "", "A checkpoint file or a run folder"});
  extra.push_back(json_flag());
  return {name, help, std::move(extra), [action](const Settings& settings) {
            // It needs no MPI. Under a launcher, the first rank does the work and its code is the job's.
            if (launched_rank() != 0) return ExitCode::done;
            hdf5::initialize();
            const Answer answer = action(value_of(settings, "PATH"), settings);
            Console(true).result(is_set(settings, "json") ? answer.json : answer.text);
            return answer.code;
          }};
}

Answer prune(const std::string& path, const Settings& settings) {
  const std::string text = value_of(settings, "keep", "3");
  const auto keep = parse_number<Index>(text);
  if (!keep || *keep < 0) throw bad_input("--keep is \"{}\", but must be a whole number from 0.", text);
  return prune_checkpoints(path, *keep, is_set(settings, "dry-run"));
}

}  // namespace

Command ckpt_command() {
  const auto of_path = [](Answer (*function)(const std::string&)) {
    return [function](const std::string& path, const Settings&) { return function(path); };
  };
  return {
      .name = "ckpt",
      .help = "Look after checkpoints",
      .subcommands = {
          checkpoint_command("list", "Show number, step, epoch, size and age", of_path(list_checkpoints)),
          checkpoint_command("inspect", "Show the attributes and datasets of one; of a folder, the newest",
                             of_path(inspect_checkpoint)),
          checkpoint_command("verify", "Compare every dataset with its checksum",
                             of_path(verify_checkpoints)),
          checkpoint_command("prune", "Remove all but the newest sound ones", prune,
                             {{"keep", Parameter::value, "N", "Checkpoints to keep; 0 keeps all", "3"},
                              {"dry-run", Parameter::flag, "", "Only say what would be removed"}})}};
}

}  // namespace codistill::app
