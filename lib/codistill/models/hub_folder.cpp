#include "codistill/models/hub_folder.hpp"

#include <array>

#include "codistill/core/error.hpp"
#include "codistill/core/json.hpp"
#include "codistill/core/json_limits.hpp"
#include "codistill/core/text.hpp"
#include "codistill/models/architecture.hpp"
#include "codistill/text/text_format.hpp"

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
constexpr const char *kTokenizerName = "tokenizer.json", *kGenerationName = "generation_config.json";

using Files = std::map<std::string, std::string>;

// Only the known names, since a checkpoint must not be able to choose where a file is written.
Files files_of(const std::string& companions) {
  const SortedJson stored = SortedJson::parse(companions, nullptr, false);
  Files files;
  for (const char* name : kCompanionNames) {
    if (!stored.contains(name)) continue;
    files[name] = stored[name].is_object() ? from_hex(text_in(stored[name], "hex")) : text_in(stored, name);
  }
  if (stored.contains(TextFormat::kDate)) files[TextFormat::kDate] = text_in(stored, TextFormat::kDate);
  return files;
}

std::string companions_of(const Files& files) {
  Json stored = Json::object();
  for (const auto& [name, content] : files)
    stored[name] = name.ends_with(".model") ? Json{{"hex", to_hex(content)}} : Json(content);
  return json_text(stored);
}

std::string read_companion(const Location& file) {
  constexpr Index kLargestBytes = 256 << 20;
  if (file.status().value_or(FileInfo{}).bytes > kLargestBytes)
    throw bad_input("{} has more than 256 MiB, which is the limit for a tokenizer's file.", file.url());
  std::string content = file.read_text();
  return content.starts_with("\xEF\xBB\xBF") && file.name().ends_with(".json") ? content.substr(3) : content;
}

/// Empty for a file that is absent or no object.
SortedJson object_in(const Files& files, const char* name) {
  const bool is_readable = files.contains(name) && !exceeded_json_limit(files.at(name), 1'000'000);
  const SortedJson object = SortedJson::parse(is_readable ? files.at(name) : "", nullptr, false);
  return object.is_object() ? object : SortedJson::object();
}

/// So that whatever serves the folder finds the tokenizer, and stops where `generate` does.
void complete_for_serving(Files& files) {
  const TextFormat text(files, "the model");
  std::vector<Token> stops;
  if (!text.has_tokenizer() || failure_of([&] { stops = text.stop_tokens(); }) || stops.empty()) return;
  const TokenizerSpec& spec = text.tokenizer().spec();
  const Token end = text.end_token().value_or(stops.front());
  const auto save = [&](const char* name, const SortedJson& object) {
    files[name] = json_text<SortedJson>(object, 2) + '\n';
  };

  SortedJson config = object_in(files, kConfigName), generation = object_in(files, kGenerationName);
  if (config["eos_token_id"].is_null()) config["eos_token_id"] = end;
  if (config["bos_token_id"].is_null() && spec.start) config["bos_token_id"] = *spec.start;
  save(kConfigName, config);
  if (generation["eos_token_id"].size() != stops.size()) {
    generation["eos_token_id"] = stops;
    save(kGenerationName, generation);
  }
  // Without a class, transformers would rebuild the tokenizer as that of the model's family.
  if (files.contains("tokenizer_config.json")) return;
  SortedJson settings{{"tokenizer_class", "PreTrainedTokenizerFast"}, {"eos_token", spec.tokens[end]}};
  if (spec.start) settings["bos_token"] = spec.tokens[*spec.start];
  save("tokenizer_config.json", settings);
}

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
  Files files;
  for (const char* name : kCompanionNames) {
    if ((folder / name).exists()) files[name] = read_companion(folder / name);
  }
  // A run keeps the date that such a template shows, or its tokens would change overnight.
  if (std::ranges::any_of(
          files, [](const auto& file) { return file.second.find("strftime_now") != std::string::npos; }))
    files[TextFormat::kDate] = TextFormat::today();
  return companions_of(files);
}

std::string read_tokenizer_files(const Location& tokenizer) {
  const Location file = tokenizer.is_folder() ? tokenizer / kTokenizerName : tokenizer;
  if (!file.exists())
    throw bad_input("{} does not exist. Give a tokenizer.json, or a folder that has one.", file.url());
  if (file.name() == kTokenizerName) return read_companion_files(file.parent());
  return companions_of({{kTokenizerName, read_companion(file)}});
}

std::string with_tokenizer_of(const std::string& companions, const std::string& others) {
  Files files = files_of(others);
  SortedJson config = object_in(files_of(companions), kConfigName);
  const SortedJson of_others = object_in(files, kConfigName);
  for (const char* key : {"bos_token_id", "eos_token_id"}) config[key] = of_others.value(key, SortedJson());
  files[kConfigName] = json_text<SortedJson>(config);
  return companions_of(files);
}

std::string with_given_tokenizer(const std::string& companions, const Location& tokenizer) {
  const std::string given = read_tokenizer_files(tokenizer);
  const auto own = text_format_of(companions, "the model");
  if (own->has_tokenizer() && !own->has_same_vocabulary(*text_format_of(given, tokenizer.url()))) {
    throw bad_input(
        "--tokenizer {} has other tokens than the model's own. If the model is meant for it all the same, "
        "put its files into the model's folder.",
        tokenizer.url());
  }
  return with_tokenizer_of(companions, given);
}

std::string with_own_tokenizer(const std::string& companions, const Location& folder) {
  return (folder / kTokenizerName).exists() ? with_tokenizer_of(companions, read_companion_files(folder))
                                            : companions;
}

std::shared_ptr<const TextFormat> text_format_of(const std::string& companions, const std::string& source) {
  return std::make_shared<TextFormat>(files_of(companions), source);
}

Files files_to_export(const ModelSpec& spec, const std::string& companions) {
  Files files = files_of(companions);
  files.erase(TextFormat::kDate);
  // Among unlike teams, the config may be that of another's architecture.
  SortedJson config = object_in(files, kConfigName);
  if (text_in(config, "model_type") != architecture_of(spec).hub_type)
    config = {{"bos_token_id", config["bos_token_id"]}, {"eos_token_id", config["eos_token_id"]}};
  files[kConfigName] = architecture_of(spec).write_hub_config(spec, json_text<SortedJson>(config));
  complete_for_serving(files);
  return files;
}

std::vector<std::string> files_in(const std::string& folder) {
  std::vector<std::string> paths{joined(folder, "*-of-*.safetensors")};
  for (const char* name : kCompanionNames) paths.push_back(joined(folder, name));
  return paths;
}

std::vector<std::string> other_companions_in(const Location& folder,
                                             const std::map<std::string, std::string>& exported) {
  std::vector<std::string> others;
  for (const char* name : kCompanionNames) {
    if (!exported.contains(name) && (folder / name).exists()) others.emplace_back(name);
  }
  for (const char* name : {kAdapterConfigName, kShardIndexName}) {
    if (!exported.contains(name) && (folder / name).exists()) others.emplace_back(name);
  }
  return others;
}

}  // namespace codistill::hub
