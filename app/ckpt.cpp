#include "codistill/checkpoint/copying.hpp"
#include "codistill/checkpoint/maintenance.hpp"
#include "codistill/core/text.hpp"
#include "command.hpp"

namespace codistill::app {
namespace {

using Action = std::function<CommandResult(const std::string& path, const Settings&)>;

Command checkpoint_command(const char* name, const char* help, const Action& action,
                           std::vector<Parameter> extra = {}) {
  extra.push_back({"PATH", Parameter::positional, "", "A checkpoint file or a run folder, as a path or URL"});
  extra.push_back(json_flag());
  return {name, help, std::move(extra), [action](const Settings& settings) {
            return run_on_first_rank(settings, [&] { return action(value_of(settings, "PATH"), settings); });
          }};
}

CommandResult prune(const std::string& path, const Settings& settings) {
  const std::string text = value_of(settings, "keep", "3");
  const auto keep = parse_number<Index>(text);
  if (!keep || *keep < 0) throw bad_input("--keep is \"{}\", but must be a whole number from 0.", text);
  return prune_checkpoints(path, *keep, is_set(settings, "dry-run"));
}

Command copy_command() {
  return {"copy",
          "Verify and copy one checkpoint, or a run's, to another folder or store",
          {{"SRC", Parameter::positional, "", "A checkpoint file or a run folder, as a path or URL"},
           {"DST", Parameter::positional, "", "The new file or folder"},
           json_flag()},
          [](const Settings& settings) {
            return run_on_first_rank(settings, [&] {
              return copy_checkpoints(value_of(settings, "SRC"), value_of(settings, "DST"));
            });
          }};
}

}  // namespace

Command ckpt_command() {
  const auto of_path = [](CommandResult (*function)(const std::string&)) {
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
                              {"dry-run", Parameter::flag, "", "Only say what would be removed"}}),
          copy_command()}};
}

}  // namespace codistill::app
