#pragma once

#include "codistill/models/architecture.hpp"
#include "codistill/models/config.hpp"

namespace codistill {

struct Gpt2Config {
  Index layers = 4, width = 128, heads = 4, context = 128, vocabulary = 256;
  std::optional<Index> max_context;
  double dropout = 0;
  std::optional<double> attention_dropout, embedding_dropout;  ///< Without them, `dropout` serves.

  Index longest_context() const { return max_context.value_or(context); }
  Options options();
};

/// transformers' GPT2LMHeadModel.
Architecture gpt2_architecture();

// Its config.json, as Architecture::read_hub_config and write_hub_config.
Settings read_gpt2_config(const std::string& json, const std::string& source);
std::string write_gpt2_config(const ModelSpec& spec, const std::string& original);

}  // namespace codistill
