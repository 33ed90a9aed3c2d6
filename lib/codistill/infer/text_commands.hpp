#pragma once

#include "codistill/infer/sampling.hpp"
#include "codistill/weights/saved_model.hpp"

// `generate` and `tokenize`. Neither needs MPI.
namespace codistill {

struct GenerateRequest {
  ModelChoice model;
  std::optional<std::string> prompt;
  std::string data, output;  ///< JSONL files, in place of the prompt.
  SourceOptions source;      ///< Only its encoding is used.
  bool chat = false;
  std::string system;
  Index max_tokens = 256;
  Index batch_size = 16;
  SamplingOptions sampling;
  Precision precision = Precision::fp32;
  bool json = false;
};

/// Without `json`, it writes a prompt's continuation to stdout as it comes.
CommandResult generate(const GenerateRequest& request);

struct TokenizeRequest {
  std::string model, tokenizer;
  TableSource source;
  std::string output;
  bool json = false;
};

CommandResult tokenize(const TokenizeRequest& request);

}  // namespace codistill
