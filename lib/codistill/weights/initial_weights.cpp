#include "codistill/weights/initial_weights.hpp"

#include "codistill/comm/agreement.hpp"
#include "codistill/comm/sharing.hpp"
#include "codistill/core/text.hpp"
#include "codistill/run/options/resolve.hpp"
#include "codistill/weights/adapters.hpp"

namespace codistill {
namespace {

bool differs(const std::string& key, const StoredWeights& stored, const safetensors::Metadata& now) {
  return stored.metadata.contains(key) && now.contains(key) && stored.metadata.at(key) != now.at(key);
}

Warnings objections_to(const StoredWeights& stored, const safetensors::Metadata& now, const Model& model,
                       bool keeps_last_layer) {
  Warnings found;
  const auto object_if = [&](bool is_so, const char* how) {
    if (is_so)
      found.emplace_back(fmt::format("the weights of {} were trained {}.", stored.source, how),
                         Objection::other_inputs);
  };
  object_if(differs("columns", stored, now),
            "on other columns than this run's, or in another order. Choose and order them with --features");
  const std::string scaling = stored.metadata.contains("channel_scale") ? "channel" : "normalization";
  object_if(differs(scaling + "_offset", stored, now) || differs(scaling + "_scale", stored, now),
            "with another normalisation than this run's. Compare --normalize");
  object_if(keeps_last_layer && differs(kTargetScaling, stored, now),
            "with another scaling of the targets than this run's. Compare --normalize-targets");
  object_if(keeps_last_layer && differs("classes", stored, now), "for other classes than this run's");
  // A single layer has none.
  object_if(differs("activation", stored, now) && model.graph().nodes().size() > 1,
            "with another activation than this run's. Compare --activation");
  return found;
}

/// Other weights are the base, which is loaded already. Adapters that the file lacks keep their first values.
void load_adapters(const StoredWeights& stored, const ModelSpec& spec, const Weights& weights,
                   const Console& console) {
  if (!stored.lora) return;
  if (stored.lora != spec.lora())
    throw bad_input("{0} has adapters of rank {1} and alpha {2}. Pass --lora {1} --lora-alpha {2}.",
                    stored.source, stored.lora->rank, stored.lora->alpha);
  require_fitting_adapters(stored, spec);
  TensorNames names;
  std::vector<std::string> absent;
  for (const Parameter& parameter : weights.model().graph().parameters())
    stored.shape_of(parameter.name).empty() ? absent.push_back(parameter.name)
                                            : void(names[parameter.name] = parameter.name);
  load_weights(stored, names, weights, console, absent);
}

/// A Hugging Face folder has its metadata in its config.
StoredWeights open_weights_file(const LocalCopy& file) {
  StoredWeights stored = StoredWeights::in_file(file);
  if (hub_folder_of(file)) stored.metadata.merge(SavedModel(file, {}).metadata());
  return stored;
}

/// Only a checkpoint's weights have metadata.
StoredWeights open_hdf5_weights(const WeightReaders& readers, const LocalCopy& copy, bool unmerged) {
  const auto file = hdf5::File::open(copy.path(), ExitCode::bad_input, copy.url());
  std::optional<CheckpointReader> checkpoint;
  if (file.attributes().contains(kMetadataChecksum)) {
    checkpoint.emplace(copy).verify(readers.ranks.rank(), readers.ranks.size());
  }
  const std::vector<std::string> names = file.dataset_names();
  int teams = 0;
  while (
      std::ranges::any_of(names, [&](const auto& name) { return name.starts_with(weights_folder(teams)); }))
    ++teams;
  if (teams == 0) {
    throw bad_input("{} has no weights under /teams/0/model. It holds {}.", copy.url(), format_list(names));
  }
  const bool is_merged =
      !unmerged && checkpoint && options_in(file.attributes(), copy.url()).sync != Sync::none;
  if (is_merged) teams = 1;
  if (teams > 1 && teams < readers.teams) {
    throw bad_input("{} holds the weights of {} teams, but this run has {}.", copy.url(), teams,
                    readers.teams);
  }
  const int source = teams == 1 ? 0 : readers.team;
  StoredWeights stored = StoredWeights::in_hdf5(file, source, is_merged);
  if (!checkpoint) return stored;
  const SavedModel model(*checkpoint, {.team = source});
  stored.metadata = model.metadata();
  stored.lora = model.weights.front().lora;
  stored.base = model.weights.front().base;
  return stored;
}

LocalCopy hdf5_file(const std::string& url, Pick pick, const Group& group, const Console& console) {
  bool is_run = false;
  on_first_rank(group, [&] { is_run = Location(url).is_folder(); });
  if (!broadcast_value(group, is_run)) return copy_for_each_node(group, url);
  const CheckpointReader chosen = open_checkpoint(group, url, pick, console);
  console.info("Starting from the weights of {}.", chosen.path());
  return chosen.file();
}

}  // namespace

bool reads_every_tensor(const ModelSpec& spec) {
  return architecture_of(spec).is_language_model && !spec.lora();
}

void read_initial_weights(const std::string& url, const WeightReaders& readers, const ModelSpec& spec,
                          const safetensors::Metadata& metadata, const Weights& weights,
                          const TrainOptions& options) {
  const Model& model = weights.model();
  const Group group = readers.ranks.during("read --init-from");
  const Console console(group.rank() == 0);
  const std::optional<LocalCopy> exported = copy_of_weights_file(group, url);
  const LocalCopy file =
      exported ? *exported : hdf5_file(url, ModelChoice{.last = options.last}.pick(), group, console);
  auto failure = failure_of([&] {
    StoredWeights stored =
        exported ? open_weights_file(file) : open_hdf5_weights(readers, file, options.unmerged);
    if (spec.lora()) return load_adapters(stored, spec, weights, console);
    if (stored.lora) {
      console.info("The adapters of {} are merged into their base, and all weights are trained.", file.url());
      stored = merged_with_base(stored, spec, options.base);
    }
    const bool reads_all = reads_every_tensor(spec);
    const TensorNames names = match_tensors(stored, spec, model, !reads_all);
    const std::vector<std::string> afresh =
        reads_all ? std::vector<std::string>()
                  : unfitting_last_layer(stored, names, model, differs("classes", stored, metadata));
    load_weights(stored, names, weights, console, afresh);
    if (!afresh.empty()) {
      console.info("{} has no last layer for this run's outputs, so {} start afresh.", file.url(),
                   format_list(afresh));
    }
    require_same_arithmetic(stored.metadata, stored.source, spec);
    require_accepted(objections_to(stored, metadata, model, afresh.empty()), options.accept);
  });
  if (failure) failure = Error(ExitCode::bad_input, failure->what());
  propagate_error(group, failure, false);
}

}  // namespace codistill
