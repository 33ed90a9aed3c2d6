#pragma once

#include "codistill/models/model_spec.hpp"
#include "codistill/storage/location.hpp"

namespace codistill {
class TextFormat;
}

// A model as the Hugging Face hub or save_pretrained leaves it: config.json, model.safetensors, and a
// tokenizer.
namespace codistill::hub {

constexpr const char* kConfigName = "config.json";
constexpr const char* kWeightsName = "model.safetensors";
constexpr const char* kShardIndexName = "model.safetensors.index.json";
// PEFT's adapters.
constexpr const char* kAdapterConfigName = "adapter_config.json";
constexpr const char* kAdapterWeightsName = "adapter_model.safetensors";

inline bool is_weights_name(const std::string& name) {
  return name == kWeightsName || name == kShardIndexName;
}

/// The text of a JSON file of the folder. One beyond the limits of size and nesting is bad input.
std::string read_config(const Location& file);

/// The options of the folder's model, with --model among them. Nothing if it has no config that names a
/// model_type. Another type than ours, or a setting that we do not compute, is bad input.
std::optional<Settings> read_model_settings(const Location& folder);

/// The config and the tokenizer's files, as a JSON object by name: texts as they are, and a binary file as
/// {"hex": its digits}. A checkpoint keeps that for `export`.
std::string read_companion_files(const Location& folder);

/// The same for --tokenizer: a folder, or a tokenizer.json under any name, alone or in its folder.
std::string read_tokenizer_files(const Location& tokenizer);

/// A model's companions, with the tokenizer, the template and the special tokens of the `others`.
std::string with_tokenizer_of(const std::string& companions, const std::string& others);

/// The same for --tokenizer. It is bad input if the model has one whose ids mean something else.
std::string with_given_tokenizer(const std::string& companions, const Location& tokenizer);

/// The same with those of an adapter's folder, if that has a tokenizer.
std::string with_own_tokenizer(const std::string& companions, const Location& folder);

std::shared_ptr<const TextFormat> text_format_of(const std::string& companions, const std::string& source);

/// Each file of an exported folder but the weights, by name. `companions` is such an object, or empty.
std::map<std::string, std::string> files_to_export(const ModelSpec& spec, const std::string& companions);

/// The paths that those files have in a local folder, whether or not they exist, and a pattern for its
/// shards.
std::vector<std::string> files_in(const std::string& folder);

/// The files of a tokenizer, a config or an adapter in the folder that are not among the `exported` ones.
std::vector<std::string> other_companions_in(const Location& folder,
                                             const std::map<std::string, std::string>& exported);

}  // namespace codistill::hub
