#include "codistill/weights/loaded_weights.hpp"

#include "codistill/core/json.hpp"
#include "codistill/models/hub_folder.hpp"
#include "codistill/run/options/resolve.hpp"
#include "codistill/run/options/team_options.hpp"

namespace codistill {
namespace {

SortedJson config_beside(const std::string& weights_url, const char* name) {
  const Location weights(weights_url), file = weights.parent() / name;
  if (!hub::is_weights_name(weights.name()) || !file.exists()) return SortedJson::object();
  const SortedJson config = SortedJson::parse(hub::read_config(file), nullptr, false);
  return config.is_object() ? config : SortedJson::object();
}

RecordedNormalization normalization_in(const safetensors::Metadata& metadata) {
  const std::string kind = metadata.contains("channel_scale") ? "channel_" : "normalization_";
  return {SortedJson::parse(metadata.at(kind + "offset")), SortedJson::parse(metadata.at(kind + "scale"))};
}

void take_records(const SavedModel& model, LoadedWeights& loaded) {
  if (!model.knows_inputs() || model.data.tokens) return;
  loaded.normalize = standardizes(model.data.normalize) ? Normalize::loaded : model.data.normalize;
  loaded.normalization = normalization_in(model.metadata());
  loaded.may_scale_targets = model.data.task != TaskKind::regress || model.data.targets;
  loaded.targets = model.data.targets;
}

void read_records(const std::string& url, const TrainOptions& options, LoadedWeights& loaded) {
  if (const std::optional<std::string> file = weights_file_named_by(url)) {
    const SortedJson config = config_beside(*file, hub::kConfigName);
    loaded.is_pretrained = config.contains("model_type") || config.contains("pretrained_cfg");
    if (loaded.is_pretrained) {
      const std::optional<RecordedNormalization> pixels = pixel_normalization_beside(*file);
      loaded = {true, pixels ? Normalize::loaded : Normalize::automatic,
                pixels.value_or(RecordedNormalization())};
      return;
    }
  }
  take_records(open_model({.url = url, .last = options.last, .adapters = ModelChoice::keep}, Console(false)),
               loaded);
}

}  // namespace

std::optional<RecordedNormalization> pixel_normalization_beside(const std::string& weights_url) {
  const SortedJson of_timm =
      config_beside(weights_url, hub::kConfigName).value("pretrained_cfg", SortedJson::object());
  const SortedJson of_transformers = config_beside(weights_url, "preprocessor_config.json");
  const bool is_timm = of_timm.contains("mean");
  if (!is_timm && (!of_transformers.contains("image_mean") ||
                   of_transformers.value("do_normalize", SortedJson()) == false))
    return std::nullopt;
  RecordedNormalization found{.is_of_pixels = true};
  const auto failure = failure_of([&] {
    (is_timm ? of_timm.at("mean") : of_transformers.at("image_mean")).get_to(found.offset);
    (is_timm ? of_timm.at("std") : of_transformers.at("image_std")).get_to(found.scale);
  });
  if (!failure && !found.scale.empty() && found.offset.size() == found.scale.size() &&
      std::ranges::min(found.scale) > 0)
    return found;
  throw bad_input("the config beside {} must have a mean and a standard deviation above 0 for each channel.",
                  weights_url);
}

LoadedWeights LoadedWeights::of(const TrainOptions& options) {
  for (const TrainOptions& team : options_of_all_teams(options)) {
    const bool is_imported = architecture_of(team).is_imported;
    if (team.lora() || !team.base.empty()) return {.is_pretrained = true, .normalize = Normalize::automatic};
    if (team.init_from.empty() && !is_imported) continue;
    LoadedWeights loaded{.normalize = Normalize::automatic, .may_scale_targets = false};
    const auto failure = failure_of(
        [&] { read_records(team.init_from.empty() ? team.model : team.init_from, options, loaded); });
    if (failure && loaded.is_pretrained) throw Error(*failure);
    // No layer of an imported model is known to be the last, so its safetensors could not undo a scaling.
    if (is_imported && !loaded.targets) loaded.may_scale_targets = false;
    return loaded;
  }
  return {};
}

LoadedWeights LoadedWeights::of_resumed(const TrainOptions& options, const hdf5::Attributes& earlier) {
  const TrainOptions before = options_in(earlier, options.out);
  LoadedWeights loaded;
  if (before.normalize == Normalize::loaded)
    take_records(
        open_model({.url = options.resumes_from_file() && Location(options.resume).exists() ? options.resume
                                                                                            : options.out,
                    .last = true,
                    .adapters = ModelChoice::keep},
                   Console(false)),
        loaded);
  if (!options.given.contains("normalize") || !options.given.contains("normalize-targets")) {
    const LoadedWeights first = of(options);
    loaded.is_pretrained = first.is_pretrained;
    loaded.normalize = first.normalize;
    loaded.may_scale_targets = first.may_scale_targets;
  }
  loaded.targets = DataSpec::from_attributes(earlier).targets;
  return loaded;
}

std::string LoadedWeights::serialized() const {
  return SortedJson::array({is_pretrained, normalize ? static_cast<int>(*normalize) : -1,
                            normalization.offset, normalization.scale, normalization.is_of_pixels,
                            may_scale_targets, targets.offsets, targets.scales, targets.stride})
      .dump();
}

LoadedWeights LoadedWeights::from_serialized(const std::string& text) {
  const SortedJson all = SortedJson::parse(text);
  return {all[0],
          all[1] < 0 ? std::nullopt : std::optional(all[1].get<Normalize>()),
          {all[2], all[3], all[4]},
          all[5],
          {all[6], all[7], all[8]}};
}

}  // namespace codistill
