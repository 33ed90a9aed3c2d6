#include "codistill/models/hub_folder.hpp"

#include <array>

#include "codistill/core/error.hpp"
#include "codistill/core/json.hpp"
#include "codistill/core/json_limits.hpp"
#include "codistill/core/text.hpp"
#include "codistill/models/architecture.hpp"

namespace codistill::hub {
namespace {

constexpr std::array kCompanionNames{kConfigName,
                                     "generation_config.json",
                                     "tokenizer.json",
                                     "tokenizer_config.json",
                                     "special_tokens_map.json",
                                     "added_tokens.json",
                                     "vocab.json",
                                     "merges.txt",
                                     "vocab.txt",
                                     "chat_template.jinja",
                                     "chat_template.json",
                                     "tokenizer.model",
                                     "spiece.model",
                                     "sentencepiece.bpe.model"};

}  // namespace

std::string read_config(const Location& file) {
  constexpr Index kLargestBytes = 16 << 20, kMostValues = 100'000;
  const bool is_large = file.status().value_or(FileInfo{}).bytes > kLargestBytes;
  std::string text = is_large ? "" : file.read_text();
  if (const auto limit = is_large ? "more than 16 MiB" : exceeded_json_limit(text, kMostValues))
    throw bad_input("{} has {}, which is the limit for a model's config.", file.url(), *limit);
  return text;
}

std::optional<Settings> read_model_settings(const Location& folder) {
  const Location file = folder / kConfigName;
  if (!file.exists()) return std::nullopt;
  const std::string text = read_config(file);
  const SortedJson config = SortedJson::parse(text, nullptr, false);
  if (!config.is_object())
    throw bad_input("{} is not a valid JSON object. Save or download it again.", file.url());
  // A folder of timm has the tensors' names of torchvision, so its weights are read as a plain state_dict.
  if (!config.contains("model_type") || config["model_type"] == "timm_wrapper") return std::nullopt;
  std::vector<std::string> types;
  for (const Architecture& architecture : all_architectures()) {
    if (architecture.hub_type.empty()) continue;
    if (types.emplace_back(architecture.hub_type) == text_in(config, "model_type"))
      return architecture.read_hub_config(text, file.url());
  }
  throw bad_input(
      "{} has the model_type {}, but codistill reads only {}. Export the model to ONNX, and give that file.",
      file.url(), json_text<SortedJson>(config["model_type"]), format_list(types));
}

std::string read_companion_files(const Location& folder) {
  Json files = Json::object();
  for (const char* name : kCompanionNames) {
    if (!(folder / name).exists()) continue;
    const std::string content = (folder / name).read_text();
    files[name] = std::string_view(name).ends_with(".model") ? Json{{"hex", to_hex(content)}} : Json(content);
  }
  return json_text(files);
}

// Only the known names, since a checkpoint must not be able to choose where a file is written.
std::map<std::string, std::string> files_to_export(const ModelSpec& spec, const std::string& companions) {
  const SortedJson stored = SortedJson::parse(companions, nullptr, false);
  std::map<std::string, std::string> files;
  for (const char* name : kCompanionNames) {
    if (!stored.contains(name)) continue;
    files[name] = stored[name].is_object() ? from_hex(text_in(stored[name], "hex")) : text_in(stored, name);
  }
  files[kConfigName] = architecture_of(spec).write_hub_config(spec, files[kConfigName]);
  return files;
}

std::vector<std::string> files_in(const std::string& folder) {
  std::vector<std::string> paths;
  paths.reserve(kCompanionNames.size());
  for (const char* name : kCompanionNames) paths.push_back(joined(folder, name));
  return paths;
}

std::vector<std::string> other_companions_in(const Location& folder,
                                             const std::map<std::string, std::string>& exported) {
  std::vector<std::string> others;
  for (const char* name : kCompanionNames) {
    if (!exported.contains(name) && (folder / name).exists()) others.emplace_back(name);
  }
  for (const char* name : {"adapter_config.json", "model.safetensors.index.json"}) {
    if ((folder / name).exists()) others.emplace_back(name);
  }
  return others;
}

}  // namespace codistill::hub
