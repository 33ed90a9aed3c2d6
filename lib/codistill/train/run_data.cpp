#include "codistill/train/run_data.hpp"

#include "codistill/comm/agreement.hpp"
#include "codistill/comm/sharing.hpp"
#include "codistill/core/text.hpp"
#include "codistill/run/options/defaults.hpp"
#include "codistill/run/options/team_options.hpp"
#include "codistill/storage/files.hpp"
#include "codistill/weights/loaded_weights.hpp"

namespace codistill {
namespace {

/// Not even bytes are scaled for a model that looks its inputs up.
void keep_indices_whole(TrainOptions& options) {
  if (standardizes(options.normalize) || options.augment.is_on())
    throw bad_input("the model takes whole numbers, so it cannot use --{}. Drop it.",
                    options.augment.is_on() ? "augment" : "normalize standard");
  options.normalize = Normalize::none;
}

/// As much of the earlier attributes as the defaults need, on every rank.
hdf5::Attributes share_config(const Group& world, const hdf5::Attributes& earlier) {
  const auto texts =
      split(broadcast_result(world,
                             [&] {
                               const std::string config = hdf5::text_in(earlier, "config");
                               return earlier.contains(kDefaultedAttribute)
                                          ? config + '\0' + hdf5::text_in(earlier, kDefaultedAttribute)
                                          : config;
                             }),
            '\0');
  hdf5::Attributes shared;
  if (!texts.empty() && !texts[0].empty()) shared["config"] = texts[0];
  if (texts.size() > 1) shared[kDefaultedAttribute] = texts[1];
  return shared;
}

void choose_scalings(const LoadedWeights& loaded, InputNeeds& needs, TrainOptions& options) {
  if (!options.given.contains("normalize")) {
    options.normalize = loaded.normalize.value_or(Normalize::automatic);
    needs.chooses_normalization = !loaded.normalize && !needs.tokens && needs.index_limit == 0;
  }
  if (options.normalize == Normalize::loaded && loaded.normalization.scale.empty())
    throw bad_input(
        "--normalize is loaded, but the run starts from no weights that record a normalisation. Choose "
        "another.");
  if (needs.index_limit > 0) keep_indices_whole(options);
  needs.chooses_target_scaling = !options.given.contains("normalize-targets") && loaded.may_scale_targets;
  needs.recorded = loaded.normalization;
  needs.recorded_targets = loaded.targets;
}

/// The same number on all ranks and at all sites. Sites do not know how long each other's documents are, so
/// for those it is 0.
Index agreed_tokens_of_batch(const Group& world, const TrainingData& data, const TrainOptions& options,
                             const Founding* sites) {
  if (sites == nullptr) return broadcast_value(world, options.batch_size * data.tokens_per_row());
  return data.spec.tokens.document_length > 0 ? 0 : sites->longest().batch_size * data.spec.tokens.context;
}

/// Earlier releases guessed these encodings, and did not record it. The data's fingerprint tells if one is
/// right.
TrainingData load_in_earlier_encoding(const std::function<TrainingData()>& load, TrainOptions& options) {
  try {
    return load();
  } catch (const SharedError& error) {
    const std::string_view message = error.what();
    const std::size_t advice = message.find("--encoding");
    if (advice == std::string_view::npos || !options.encoding.empty()) throw;
    options.encoding =
        message.find("utf-16le", advice) != std::string_view::npos ? "utf-16le" : "windows-1252";
    return load();
  }
}

}  // namespace

TrainingData load_run_data(Job& job, const JobDevice& device, const Topology& topology, InputNeeds needs,
                           const hdf5::Attributes& earlier, TrainOptions& options, Founding* sites) {
  const Group world = job.world().during("start up");
  const hdf5::Attributes of_run = share_config(world, earlier);
  failing_alike([&] { keep_defaults_of_run(of_run, options); });
  const auto loaded = LoadedWeights::from_serialized(broadcast_result(world, [&] {
    return (of_run.empty() ? LoadedWeights::of(options) : LoadedWeights::of_resumed(options, earlier))
        .serialized();
  }));
  failing_alike([&] { choose_scalings(loaded, needs, options); });
  if (loaded.is_pretrained) take_fine_tuning_defaults(options);
  ChooseValidation length;
  if (!loaded.is_pretrained && !options.given.contains("epochs") && !options.given.contains("steps"))
    length = [&](Index most, Index fewest, bool has_split) {
      const Founding::Length longest =
          sites != nullptr ? sites->longest() : Founding::Length{most, options.batch_size};
      choose_length(longest.rows, longest.batch_size, fewest, has_split, options);
    };
  const auto load = [&] {
    TrainingData data =
        load_training_data(job, device, topology, options, needs, earlier, length,
                           sites != nullptr ? std::optional(sites->other_sites()) : std::nullopt);
    load_unlabelled_data(job, topology, options, data);
    return data;
  };
  try {
    TrainingData data = of_run.size() == 1 ? load_in_earlier_encoding(load, options) : load();
    const auto is_new = [](const TrainOptions& team) { return team.init_from.empty(); };
    if (of_run.empty() && needs.tokens && std::ranges::all_of(options_of_all_teams(options), is_new))
      choose_optimizer_of_new_model(agreed_tokens_of_batch(world, data, options, sites), options, data.notes);
    options.take_found(data.spec.layout);
    options.task = data.spec.task;
    options.normalize = data.spec.normalize;
    options.normalize_targets = data.spec.targets ? NormalizeTargets::standard : NormalizeTargets::none;
    return data;
  } catch (const SharedError& error) {
    const std::string name = lower_case(file_name(options.data.front()));
    const bool may_be_text = name.ends_with(".txt") || name.ends_with(".jsonl") || name.ends_with(".bin") ||
                             name.starts_with("tokens");
    if (needs.tokens || !may_be_text || error.code() != ExitCode::bad_input) throw;
    throw SharedError(
        Error(error.code(), "{} If it is text for a language model, pass --model {}{}.", error.what(),
              needs.language_model,
              options.init_from.empty() ? "" : " and its sizes, which --init-from does not load"));
  }
}

}  // namespace codistill
