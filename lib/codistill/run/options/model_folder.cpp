#include "codistill/run/options/model_folder.hpp"

#include <fmt/ranges.h>

#include "codistill/core/error.hpp"
#include "codistill/core/text.hpp"
#include "codistill/models/architecture.hpp"
#include "codistill/models/hub_folder.hpp"
#include "codistill/models/onnx.hpp"
#include "codistill/storage/url.hpp"

namespace codistill {

std::optional<ModelFolder> ModelFolder::take_from(Settings& settings, bool is_for_a_team) {
  if (!settings.contains("model") || settings["model"].back().empty()) return std::nullopt;
  std::string url;
  values::path(url, "").read(settings["model"].back());
  if (is_onnx_name(url)) {
    settings["model"] = {absolute_url(url)};
    return std::nullopt;
  }
  std::vector<std::string> names;
  for (const Architecture& architecture : all_architectures()) names.push_back(architecture.name);
  if (std::ranges::count(names, lower_case(url)) > 0) return std::nullopt;
  const Location folder(url);
  if (!folder.is_folder()) {
    throw bad_input(
        "--model is {}, but must be one of {}, a FILE.onnx, or a folder. A model of the Hugging Face hub "
        "must be downloaded first.",
        excerpt(url), fmt::join(names, ", "));
  }
  const std::optional<Settings> own = hub::read_model_settings(folder);
  if (!own && (folder / hub::kAdapterConfigName).exists())
    throw bad_input(
        "--model {} is an adapter. Give its base as --model, and it as --init-from with its --lora.", url);
  if (!own) {
    throw bad_input(
        "--model is the folder {}, but that has no {} with a model_type. To start from its weights, name the "
        "architecture with --model, and give the folder as --init-from.",
        url, hub::kConfigName);
  }
  settings["model"] = own->at("model");
  // An --init-from of the user's may be an adapter for this model.
  if (!settings.insert({"init-from", {url}}).second && !is_for_a_team &&
      architecture_of({own->at("model").back()}).is_language_model)
    settings.insert({"base", {url}});
  return ModelFolder{url, *own};
}

void ModelFolder::apply(ModelOptions& options, const Settings& given) const {
  ModelOptions asked = options;
  Settings own = settings_;
  if (given.contains("dropout")) {
    for (const char* name : {"attention-dropout", "embedding-dropout"}) own.erase(name);
  }
  for (const char* name : {"context", "dropout", "attention-dropout", "embedding-dropout"}) {
    if (given.contains(name)) own.erase(name);
  }
  read_settings(own, options_of(options), url_);
  const Options earlier = options_of(asked);
  for (auto same = earlier.begin(); const Option& option : options_of(options)) {
    const std::vector<std::string> was = same++->value.show();
    if (!given.contains(option.name) || was == option.value.show()) continue;
    throw bad_input("--{} is {}, but the model in {} has {}. Drop it.", option.name, format_list(was), url_,
                    format_list(option.value.show()));
  }
}

}  // namespace codistill
