#include "codistill/run/options/run_inputs.hpp"

#include <filesystem>

#include "codistill/data/formats/data_files.hpp"
#include "codistill/models/onnx.hpp"
#include "codistill/run/options/team_options.hpp"
#include "codistill/run/run_folder.hpp"
#include "codistill/storage/files.hpp"
#include "codistill/storage/run_files.hpp"

namespace codistill {
namespace {

std::vector<std::string> paths_in(TrainOptions options) {
  std::vector<std::string> paths;
  for (const Option& option : options_of(options)) {
    if (option.name == "out" || option.name == "mirror" || option.name == "exchange") continue;
    for (const std::string& value : option.value.show()) {
      const bool may_name_file = option.name == "labels" || option.name == "sample-weights";
      if (option.value.form_of(value) == OptionValue::Form::path) paths.push_back(value);
      if (const auto file = may_name_file ? file_named_by(value) : std::nullopt) paths.push_back(file->url);
    }
  }
  std::erase(paths, "");
  return paths;
}

}  // namespace

std::vector<std::string> with_external_data(const std::string& path) {
  return is_onnx_name(path) ? std::vector{path, path + ".data", path + "_data"} : std::vector{path};
}

std::vector<std::string> inputs_of_run(const TrainOptions& options, const std::string& folder) {
  namespace fs = std::filesystem;
  std::vector<std::string> inputs;
  for (const TrainOptions& team : options_of_teams(options)) {
    for (std::string path : paths_in(team)) {
      const fs::path from_run = fs::path(path).lexically_relative(options.out);
      if (!folder.empty() && !from_run.empty() && !path_exists(path))
        path = (absolute_path(folder) / from_run).lexically_normal();
      std::ranges::move(with_external_data(path), std::back_inserter(inputs));
      if (path_exists(joined(path, kCheckpointsName)))
        std::ranges::move(files_of_run(path), std::back_inserter(inputs));
    }
  }
  return inputs;
}

}  // namespace codistill
