#include "codistill/train/train.hpp"
#include "codistill/run/options/train_options.hpp"
#include "command.hpp"

namespace codistill::app {

Command train_command() {
  // train() reads the settings itself, after the config files. The variables here show --help the defaults.
  const auto defaults = std::make_shared<TrainOptions>();
  const auto request = std::make_shared<TrainRequest>();
  OptionValue config = values::paths(request->config_paths);
  config.placeholder = "FILE";
  config.read = [request](const std::string& path) {
    if (!path.empty()) request->config_paths.push_back(path);
  };
  const Options own{{"config", Option::free, config,
                     "Read options from this TOML file; a later one and the command line override it"},
                    json_option(request->json)};
  return {
      "train", "Train one model for each team of ranks, with or without averaging or distillation",
      "mpirun -n 4 codistill train --data train.h5 --test-data test.h5 --distill weights --out runs/first",
      joined({own, options_of(*defaults)}), [defaults, request, own](const Settings& settings) {
        request->settings = settings;
        const auto error = read_command_line(settings, own);
        return error ? refuse(*error) : train(*request);
      }};
}

}  // namespace codistill::app
