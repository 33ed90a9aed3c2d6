#include "codistill/train/inference/saved_model.hpp"

#include "codistill/comm/job.hpp"
#include "codistill/core/text.hpp"
#include "codistill/train/saving/branch.hpp"
#include "codistill/train/saving/run_folder.hpp"

namespace codistill {

SavedModel::SavedModel(CheckpointReader checkpoint, const ModelChoice& choice)
    : reader(std::move(checkpoint)),
      options(options_in(reader.attributes(), reader.path())),
      team(choice.team) {
  const Index count = reader.number("teams");
  if (team && *team >= count) {
    throw bad_input("--team is {}, but {} holds {}, and they count from 0.", *team, reader.path(),
                    counted(count, "team"));
  }
  teams = team ? rank_range(static_cast<int>(*team), 1) : rank_range(0, static_cast<int>(count));
  widths = options.hidden;
  widths.insert(widths.begin(), element_count(reader.dataset("normalization/scale").shape()));
  widths.push_back(0);
  const std::string last_bias = Perceptron::layers_of(widths).back().back().name;
  widths.back() = element_count(reader.dataset(weights_folder(0) + last_bias).shape());
}

std::vector<float> SavedModel::values_of(const std::string& dataset) const {
  const hdf5::Dataset stored = reader.dataset(dataset);
  std::vector<float> values(element_count(stored.shape()));
  stored.read({0, std::ssize(values)}, hdf5::Type::float32, values.data());
  return values;
}

safetensors::Metadata SavedModel::meaning() const {
  return meaning_of_weights(options, reader.attributes(), values_of("normalization/offset"),
                            values_of("normalization/scale"));
}

std::string SavedModel::description() const {
  return fmt::format(
      "{} of {} (step {})",
      team ? fmt::format("team {}", *team) : "the ensemble of " + counted(std::ssize(teams), "team"),
      reader.path(), reader.number("step"));
}

std::vector<std::string> SavedModel::files() const {
  const std::string& path = reader.file().path();
  const std::string run = parent_of(path) + "/..";
  std::vector<std::string> paths =
      path_exists(run + "/" + kCheckpointsName) ? files_of_run(run) : std::vector<std::string>();
  paths.insert(paths.begin(), path);
  return paths;
}

}  // namespace codistill
