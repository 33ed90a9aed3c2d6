#include "codistill/train/inference/saved_model.hpp"

#include "codistill/comm/job.hpp"
#include "codistill/core/text.hpp"
#include "codistill/train/options/config_file.hpp"
#include "codistill/train/options/resolve.hpp"
#include "codistill/train/saving/run_folder.hpp"

namespace codistill {

SavedModel::SavedModel(CheckpointReader checkpoint, const ModelChoice& choice)
    : reader(std::move(checkpoint)), team(choice.team) {
  apply_settings(parse_config(reader.text("config"), reader.path()), reader.path(), options);
  const Index count = reader.number("teams");
  if (team && *team >= count) {
    throw bad_input("--team is {}, but {} holds {}, and they count from 0.", *team, reader.path(),
                    counted(count, "team"));
  }
  teams = team ? rank_range(static_cast<int>(*team), 1) : rank_range(0, static_cast<int>(count));
  widths.push_back(element_count(reader.dataset("normalization/scale").shape()));
  for (std::size_t layer = 0; layer <= options.hidden.size(); ++layer) {
    widths.push_back(
        element_count(reader.dataset(fmt::format("teams/0/model/layers.{}.bias", layer)).shape()));
  }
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
      path_exists(run + "/checkpoints") ? files_of_run(run) : std::vector<std::string>();
  paths.insert(paths.begin(), path);
  return paths;
}

}  // namespace codistill
