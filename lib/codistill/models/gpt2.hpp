#pragma once

#include "codistill/models/architecture.hpp"
#include "codistill/models/config.hpp"
#include "codistill/models/language_model.hpp"

namespace codistill {

struct Gpt2Config : LanguageModelConfig {
  double dropout = 0;
  std::optional<double> attention_dropout, embedding_dropout;  ///< Without them, `dropout` serves.

  Options options();
};

/// transformers' GPT2LMHeadModel.
Architecture gpt2_architecture();

// Its config.json, as Architecture::read_hub_config and write_hub_config.
Settings read_gpt2_config(const std::string& json, const std::string& source);
GgufModel describe_gpt2_in_gguf(const ModelSpec& spec);
std::string write_gpt2_config(const ModelSpec& spec, const std::string& original);

}  // namespace codistill
