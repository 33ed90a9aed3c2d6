#include "codistill/config/values.hpp"
#include "codistill/core/error.hpp"
#include "codistill/core/json.hpp"
#include "codistill/core/text.hpp"
#include "codistill/models/gpt2.hpp"

namespace codistill {
namespace {

/// A setting that an option stands for, with the value that transformers takes where it is absent.
struct SizeSetting {
  const char *key, *option;
  SortedJson by_default;
  const char* alias = nullptr;  ///< Another key, which wins.
};

std::vector<SizeSetting> size_settings() {
  return {{"n_layer", "layers", 12, "num_hidden_layers"},
          {"n_embd", "width", 768, "hidden_size"},
          {"n_head", "heads", 12, "num_attention_heads"},
          {"n_positions", "max-context", 1024, "max_position_embeddings"},
          {"vocab_size", "vocabulary", 50257},
          {"resid_pdrop", "dropout", 0.1},
          {"attn_pdrop", "attention-dropout", 0.1},
          {"embd_pdrop", "embedding-dropout", 0.1}};
}

/// Settings that change the arithmetic, each with the values that we compute. The first is its default.
std::map<std::string, std::vector<SortedJson>> fixed_settings(Index width) {
  return {{"activation_function", {"gelu_new", "gelu_pytorch_tanh", "gelu_fast"}},
          {"n_inner", {SortedJson(), SortedJson(4 * width)}},
          {"layer_norm_epsilon", {SortedJson(1e-5)}},
          {"scale_attn_weights", {SortedJson(true)}},
          {"scale_attn_by_inverse_layer_idx", {SortedJson(false)}},
          {"is_causal", {SortedJson(true)}},
          {"add_cross_attention", {SortedJson(false)}},
          {"tie_word_embeddings", {SortedJson(true)}},
          {"pruned_heads", {SortedJson::object()}},
          {"quantization_config", {SortedJson()}}};
}

}  // namespace

Options Gpt2Config::options() {
  using namespace values;
  const Options dropouts{{"attention-dropout", Option::fixed, real(attention_dropout, "P", kFraction),
                          "For gpt2: the dropout probability of the attention weights", "--dropout"},
                         {"embedding-dropout", Option::fixed, real(embedding_dropout, "P", kFraction),
                          "For gpt2: the dropout probability of the embeddings", "--dropout"}};
  return joined({{dropout_option(dropout)}, LanguageModelConfig::options(), dropouts});
}

Settings read_gpt2_config(const std::string& json, const std::string& source) {
  const SortedJson config = SortedJson::parse(json);
  Gpt2Config options;
  Settings settings{{"model", {"gpt2"}}};
  for (const SizeSetting& size : size_settings()) {
    const char* key = size.alias != nullptr && config.contains(size.alias) ? size.alias : size.key;
    take_hub_setting(key, config.value(key, size.by_default).dump(), size.option, options.options(), source,
                     settings);
  }
  for (const auto& [key, computed] : fixed_settings(options.width)) {
    if (!config.contains(key) || std::ranges::count(computed, config[key]) > 0) continue;
    throw bad_input("{} sets {} to {}, but codistill computes GPT-2 only with {}.", source, key,
                    json_text<SortedJson>(config[key]), json_text<SortedJson>(computed.front()));
  }
  if (options.attention_dropout == options.dropout) settings.erase("attention-dropout");
  if (options.embedding_dropout == options.dropout) settings.erase("embedding-dropout");
  settings["context"] = settings["max-context"];
  return settings;
}

std::string write_gpt2_config(const ModelSpec& spec, const std::string& original) {
  const auto own = config_of<Gpt2Config>(spec);
  SortedJson config = SortedJson::parse(original);
  config.erase("torch_dtype");
  config.update({{"model_type", "gpt2"},
                 {"architectures", {"GPT2LMHeadModel"}},
                 {"dtype", "float32"},
                 {"activation_function", "gelu_new"},
                 {"n_layer", own.layers},
                 {"n_embd", own.width},
                 {"n_head", own.heads},
                 {"n_positions", own.longest_context()},
                 {"vocab_size", own.vocabulary},
                 {"resid_pdrop", own.dropout},
                 {"attn_pdrop", own.attention_dropout.value_or(own.dropout)},
                 {"embd_pdrop", own.embedding_dropout.value_or(own.dropout)}});
  return json_text<SortedJson>(config, 2) + '\n';
}

GgufModel describe_gpt2_in_gguf(const ModelSpec& spec) {
  const auto own = config_of<Gpt2Config>(spec);
  return {.architecture = "gpt2",
          .settings = {{"context_length", own.longest_context()},
                       {"embedding_length", own.width},
                       {"feed_forward_length", 4 * own.width},
                       {"block_count", own.layers},
                       {"attention.head_count", own.heads},
                       {"attention.layer_norm_epsilon", 1e-5F}},
          .renamings = {{"transformer.wte", "token_embd"},
                        {"transformer.wpe", "position_embd"},
                        {"transformer.ln_f", "output_norm"},
                        {"transformer.h", "blk"},
                        {"ln_1", "attn_norm"},
                        {"ln_2", "ffn_norm"},
                        {"attn.c_attn", "attn_qkv"},
                        {"attn.c_proj", "attn_output"},
                        {"mlp.c_fc", "ffn_up"},
                        {"mlp.c_proj", "ffn_down"}}};
}

}  // namespace codistill
