#include "codistill/train/initial_weights.hpp"

#include "codistill/checkpoint/reader.hpp"
#include "codistill/comm/agreement.hpp"
#include "codistill/core/text.hpp"
#include "codistill/train/model_state.hpp"

namespace codistill {
namespace {

Index tensors_of_team(const std::vector<std::string>& names, int team) {
  const std::string folder = fmt::format("teams/{}/model/", team);
  return std::count_if(names.begin(), names.end(),
                       [&](const auto& name) { return name.starts_with(folder); });
}

/// Fine-tuning on other data is allowed, but the weights then mean something else than they did.
void warn_of_other_meaning(const Context& context, const TrainingData& data,
                           const CheckpointReader& checkpoint) {
  const Normalization then = Normalization::dividing(data.inputs, 1);
  checkpoint.restore({normalization_tensors(then)}, 0, context.job.pulse());
  if (to_host(then.offset) != to_host(data.normalization.offset) ||
      to_host(then.scale) != to_host(data.normalization.scale)) {
    context.console.warn(
        "the weights of {} were trained with another normalisation than this run's. Compare --normalize.",
        checkpoint.path());
  }
  if (checkpoint.text("classes") != std::get<std::string>(data.attributes().at("classes"))) {
    context.console.warn("the weights of {} were trained for other classes than this run's.",
                         checkpoint.path());
  }
}

void read_weights(const Context& context, const TrainingData& data, const TeamGroups& groups,
                  const State& model) {
  const std::string& path = context.options.init_from;
  const auto file = hdf5::File::open(path, ExitCode::bad_input);
  std::optional<CheckpointReader> checkpoint;
  if (file.attributes().contains(kMetadataChecksum)) {
    checkpoint.emplace(path).verify(context.job.pulse(), groups.training.rank(), groups.training.size());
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
  if (checkpoint) warn_of_other_meaning(context, data, *checkpoint);
}

}  // namespace

void read_initial_weights(const Context& context, const TrainingData& data, const TeamGroups& groups,
                          const Layout& layout, Floats weights) {
  State model;
  add_weights(model, "model", layout, weights);
  auto failure = failure_of([&] { context.io.run([&] { read_weights(context, data, groups, model); }); });
  if (failure) failure = Error(ExitCode::bad_input, failure->what());
  agree_on(groups.training.during("read --init-from"), failure, false);
}

}  // namespace codistill
