#pragma once

#include "codistill/models/architecture.hpp"
#include "codistill/models/language_model.hpp"

namespace codistill {

/// How RoPE's frequencies are lowered for a longer context than a model was first trained on.
struct RopeScaling {
  enum Kind { none, linear, llama3 };

  /// What the frequency is divided by.
  float divisor_of(float frequency) const;

  Kind kind = none;
  double factor = 1;
  double low_factor = 1, high_factor = 4, original_context = 8192;  ///< Of llama3.
};

/// The four families differ only in their biases, their windows, and a norm of each head.
struct LlamaConfig : LanguageModelConfig {
  enum Family { llama, mistral, qwen2, qwen3 };
  static constexpr std::array kFamilies{"llama", "mistral", "qwen2", "qwen3"};
  static LlamaConfig of(const ModelOptions& given);

  Index key_heads() const { return kv_heads.value_or(heads); }
  Index size_of_head() const { return head_size.value_or(width / heads); }
  /// By default the three matrices hold about as many weights as two of 4 · width.
  Index inner_width() const { return mlp_width.value_or(divide_up(8 * width, 3 * 32) * 32); }
  bool slides_in(Index layer) const {
    return sliding_window > 0 && std::ranges::count(full_layers, layer + 1) == 0;
  }
  /// Before any scaling.
  std::vector<float> rope_frequencies() const;
  /// Those of its family.
  Options options();

  Family family = llama;
  std::optional<Index> kv_heads, head_size, mlp_width;
  double norm_epsilon = 1e-6, rope_theta = 10'000;
  RopeScaling rope_scaling;
  Index sliding_window = 0;
  Shape full_layers;  ///< Those that have no window, counted from 1.
  Index pad_token = -1;
  bool separate_head = false, attention_bias = false, mlp_bias = false;
};

/// transformers' LlamaForCausalLM, MistralForCausalLM, Qwen2ForCausalLM and Qwen3ForCausalLM.
std::vector<Architecture> llama_architectures();

// As Architecture's read_hub_config, write_hub_config and describe_in_gguf.
Settings read_llama_config(const std::string& json, const std::string& source);
std::string write_llama_config(const ModelSpec& spec, const std::string& original);
GgufModel describe_llama_in_gguf(const ModelSpec& spec);

}  // namespace codistill
