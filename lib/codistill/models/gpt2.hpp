#pragma once

#include "codistill/models/architecture.hpp"

namespace codistill {

/// transformers' GPT2LMHeadModel.
Architecture gpt2_architecture();

// Its config.json, as Architecture::read_hub_config and write_hub_config.
Settings read_gpt2_config(const std::string& json, const std::string& source);
std::string write_gpt2_config(const ModelSpec& spec, const std::string& original);

}  // namespace codistill
