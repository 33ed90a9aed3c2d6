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
  constexpr Index kLargestSize = 1 << 20;
  return {
      dropout_option(dropout),
      {"layers", Option::fixed, integer(layers, "N", 1, 1000), "For gpt2: the number of transformer blocks"},
      {"width", Option::fixed, integer(width, "N", 1, kLargestSize), "For gpt2: the size of the embeddings"},
      {"heads", Option::fixed, integer(heads, "N", 1, kLargestSize),
       "For gpt2: the attention heads, which must divide the width"},
      {"context", Option::fixed, integer(context, "N", 1, kLargestSize), "For gpt2: the tokens in a sample"},
      {"max-context", Option::fixed, integer(max_context, "N", 1, kLargestSize),
       "For gpt2: the positions that the model has embeddings for", "--context"},
      {"vocabulary", Option::fixed, integer(vocabulary, "N", 2, kLargestSize),
       "For gpt2: the number of different tokens"},
      {"attention-dropout", Option::fixed, real(attention_dropout, "P", kFraction),
       "For gpt2: the dropout probability of the attention weights", "--dropout"},
      {"embedding-dropout", Option::fixed, real(embedding_dropout, "P", kFraction),
       "For gpt2: the dropout probability of the embeddings", "--dropout"}};
}

Settings read_gpt2_config(const std::string& json, const std::string& source) {
  const SortedJson config = SortedJson::parse(json);
  Gpt2Config options;
  Settings settings{{"model", {"gpt2"}}};
  for (const SizeSetting& size : size_settings()) {
    const char* key = size.alias != nullptr && config.contains(size.alias) ? size.alias : size.key;
    settings[size.option] = {config.value(key, size.by_default).dump()};
    // Under the file's name for it, for the message about a bad value.
    Options all = options.options();
    std::ranges::find(all, size.option, &Option::name)->name = key;
    read_settings({{key, settings[size.option]}}, all, source);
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
  // transformers' default for these two tokens lies outside a small vocabulary.
  SortedJson config = original.empty() ? SortedJson{{"bos_token_id", nullptr}, {"eos_token_id", nullptr}}
                                       : SortedJson::parse(original);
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

}  // namespace codistill
