#include "codistill/train/saving/initial_weights.hpp"

#include "codistill/comm/agreement.hpp"
#include "codistill/comm/sharing.hpp"
#include "codistill/core/text.hpp"
#include "codistill/train/inference/saved_model.hpp"
#include "codistill/train/saving/model_metadata.hpp"
#include "codistill/train/saving/model_state.hpp"
#include "codistill/train/saving/safetensors_weights.hpp"

namespace codistill {
namespace {

Index tensors_of_team(const std::vector<std::string>& names, int team) {
  const std::string folder = weights_folder(team);
  return std::count_if(names.begin(), names.end(),
                       [&](const auto& name) { return name.starts_with(folder); });
}

/// Fine-tuning on other data is allowed, but the weights then mean something else than they did.
void warn_of_other_meaning(const Context& context, const TrainingData& data,
                           const safetensors::Metadata& then, const std::string& place) {
  const safetensors::Metadata now =
      meaning_of_weights(context.options, data.attributes(), to_host(data.normalization.offset),
                         to_host(data.normalization.scale));
  const auto differs = [&](const char* key) {
    return then.contains(key) && now.contains(key) && then.at(key) != now.at(key);
  };
  const auto warn = [&](const char* how) {
    context.console.warn("the weights of {} were trained {}.", place, how);
  };
  if (differs("normalization_offset") || differs("normalization_scale")) {
    warn("with another normalisation than this run's. Compare --normalize");
  }
  if (differs("classes")) warn("for other classes than this run's");
  if (differs("columns")) warn("on other columns than this run's, or in another order");
  if (differs("activation") && !context.options.hidden.empty()) {
    warn("with another activation than this run's. Compare --activation");
  }
}

/// Returns what the file says about the weights' meaning.
safetensors::Metadata read_hdf5_weights(const Context& context, const TeamGroups& groups,
                                        const LocalCopy& copy, const State& model) {
  const std::string& path = copy.url();
  const auto file = hdf5::File::open(copy.path(), ExitCode::bad_input, path);
  std::optional<CheckpointReader> checkpoint;
  if (file.attributes().contains(kMetadataChecksum)) {
    checkpoint.emplace(copy).verify(context.job.pulse(), groups.training.rank(), groups.training.size());
  }
  const std::vector<std::string> names = file.dataset_names();
  int teams = 0;
  while (tensors_of_team(names, teams) > 0) ++teams;
  if (teams == 0) {
    throw bad_input("{} has no weights under /teams/0/model. It holds {}.", path, format_list(names));
  }
  if (teams > 1 && teams < context.topology.teams()) {
    throw bad_input("{} holds the weights of {} teams, but this run has {}.", path, teams,
                    context.topology.teams());
  }
  const int source = teams == 1 ? 0 : groups.index;
  for (const State::Tensor& tensor : model.tensors) read_tensor(file, tensor, source, context.job.pulse());
  if (tensors_of_team(names, source) != std::ssize(model.tensors)) {
    throw bad_input("{} holds a model of {} tensors, but this one has {}. Compare --hidden.", path,
                    tensors_of_team(names, source), model.tensors.size());
  }
  return checkpoint ? SavedModel(std::move(*checkpoint), {}).meaning() : safetensors::Metadata();
}

/// A run folder stands for its newest sound checkpoint.
LocalCopy initial_file(const Context& context, const Group& group) {
  const std::string& url = context.options.init_from;
  Pulse& pulse = context.job.pulse();
  bool is_run = false;
  on_first_rank(group, [&] { is_run = Location(url, beating(pulse)).is_folder(); });
  if (!from_root(group, is_run)) return copy_for_each_node(group, url, pulse);
  const CheckpointReader newest = open_checkpoint(group, url, Pick::newest, pulse, context.console);
  context.console.info("Starting from the weights of {}.", newest.path());
  return newest.file();
}

}  // namespace

void read_initial_weights(const Context& context, const TrainingData& data, const TeamGroups& groups,
                          const Layout& layout, Floats weights) {
  const Group group = groups.training.during("read --init-from");
  const LocalCopy file = initial_file(context, group);
  State model;
  add_weights(model, "model", layout, weights);
  const auto read = [&] {
    const safetensors::Metadata meaning =
        is_safetensors(file) ? read_safetensors_weights(file, model, context.job.pulse(), context.console)
                             : read_hdf5_weights(context, groups, file, model);
    warn_of_other_meaning(context, data, meaning, file.url());
  };
  auto failure = failure_of([&] { context.io.run(read); });
  if (failure) failure = Error(ExitCode::bad_input, failure->what());
  agree_on(group, failure, false);
}

}  // namespace codistill
