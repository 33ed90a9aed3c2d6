// The Llama families' settings in config.json and in GGUF.
#include <fmt/ranges.h>

#include "codistill/core/error.hpp"
#include "codistill/core/json.hpp"
#include "codistill/core/text.hpp"
#include "codistill/models/llama.hpp"

namespace codistill {
namespace {

/// Models have up to a million positions, and a sample of text that long would fit into no memory.
constexpr Index kUsualContext = 2048;

/// What transformers takes for a key that is absent.
SortedJson defaults_of(LlamaConfig::Family family) {
  SortedJson all{
      {"vocab_size", 32000},          {"hidden_size", 4096},       {"intermediate_size", 11008},
      {"num_hidden_layers", 32},      {"num_attention_heads", 32}, {"max_position_embeddings", 2048},
      {"rms_norm_eps", 1e-6},         {"rope_theta", 10000},       {"sliding_window", 4096},
      {"tie_word_embeddings", false}, {"attention_bias", false},   {"mlp_bias", false}};
  if (family == LlamaConfig::mistral)
    all.update(
        {{"intermediate_size", 14336}, {"num_key_value_heads", 8}, {"max_position_embeddings", 131072}});
  if (family == LlamaConfig::qwen2 || family == LlamaConfig::qwen3) {
    all.update({{"vocab_size", 151936},
                {"intermediate_size", 22016},
                {"num_key_value_heads", 32},
                {"max_position_embeddings", 32768},
                {"max_window_layers", 28}});
  }
  if (family == LlamaConfig::qwen3) all["head_dim"] = 128;
  return all;
}

class ConfigReader {
 public:
  ConfigReader(const SortedJson& file, const std::string& source)
      : settings{{"model", {text_in(file, "model_type")}}},
        source_(source),
        own_(LlamaConfig::of({text_in(file, "model_type")})),
        config_(defaults_of(own_.family)) {
    config_.update(file);
    require(config_, "hidden_act", {"silu", "swish"});
    require(config_, "attention_dropout", {0});
    require(config_, "partial_rotary_factor", {1});
    require(config_, "is_causal", {true});
    require(config_, "quantization_config", {nullptr});
    require(config_, "per_layer_config", {nullptr});
    read_sizes();
    read_rope();
    if (own_.family != LlamaConfig::llama) read_window();
    settings["context"] = {std::to_string(std::min(own_.longest_context(), kUsualContext))};
  }

  Settings settings;

 private:
  [[noreturn]] void refuse(const std::string& key, const SortedJson& found,
                           const std::string& computed) const {
    throw bad_input("{} sets {} to {}, but codistill computes {} only with {}.", source_, key,
                    json_text<SortedJson>(found).substr(0, 200), text_in(config_, "model_type"), computed);
  }

  /// Null is always the usual value.
  void require(const SortedJson& object, const char* key, const std::vector<SortedJson>& computed) const {
    const SortedJson found = object.value(key, SortedJson());
    if (!found.is_null() && std::ranges::count(computed, found) == 0)
      refuse(key, found, computed.front().dump());
  }

  void take(const char* key, const char* option, const std::string& value) {
    take_hub_setting(key, value, option, own_.options(), source_, settings);
  }
  void take(const char* key, const char* option, Index where_null = 0) {
    take(key, option,
         config_[key].is_null() ? std::to_string(where_null) : json_text<SortedJson>(config_[key]));
  }

  void read_sizes() {
    take("num_hidden_layers", "layers");
    take("hidden_size", "width");
    take("num_attention_heads", "heads");
    take("num_key_value_heads", "kv-heads", own_.heads);
    take("head_dim", "head-size", own_.width / own_.heads);
    take("intermediate_size", "mlp-width");
    take("max_position_embeddings", "max-context");
    take("vocab_size", "vocabulary");
    take("rms_norm_eps", "norm-epsilon");
    take("pad_token_id", "pad-token", -1);
    require(config_, "tie_word_embeddings", {true, false});
    take("tie_word_embeddings", "separate-head", config_["tie_word_embeddings"] == true ? "false" : "true");
    if (own_.family == LlamaConfig::llama || own_.family == LlamaConfig::qwen3)
      take("attention_bias", "attention-bias");
    if (own_.family == LlamaConfig::llama) take("mlp_bias", "mlp-bias");
  }

  /// Version 5 of transformers has all of it in rope_parameters, and earlier ones in rope_theta and
  /// rope_scaling.
  void read_rope() {
    const char* key = config_["rope_scaling"].empty() ? "rope_parameters" : "rope_scaling";
    SortedJson rope = config_[key].is_null() ? SortedJson::object() : config_[key];
    if (!rope.is_object() || std::ranges::any_of(rope, &SortedJson::is_object))
      refuse(key, rope, "one RoPE for all layers");
    require(rope, "partial_rotary_factor", {1});
    take("rope_theta", "rope-theta", json_text<SortedJson>(rope.value("rope_theta", config_["rope_theta"])));
    const SortedJson type = rope.value("rope_type", rope.value("type", SortedJson("default")));
    const SortedJson original =
        config_.value("original_max_position_embeddings",
                      rope.value("original_max_position_embeddings", config_["max_position_embeddings"]));
    const auto number = [&](const char* name) { return json_text<SortedJson>(rope[name]); };
    if (type != "default" && type != "linear" && type != "llama3")
      refuse("rope_type", type, "default, linear or llama3");
    take(key, "rope-scaling",
         type == "default"  ? "none"
         : type == "linear" ? "linear:" + number("factor")
                            : fmt::format("llama3:{},{},{},{}", number("factor"), number("low_freq_factor"),
                                          number("high_freq_factor"), json_text<SortedJson>(original)));
  }

  void read_window() {
    if (own_.family == LlamaConfig::mistral) {
      require(config_, "layer_types", {nullptr});
      return take("sliding_window", "sliding-window");
    }
    if (config_["use_sliding_window"] != true) config_["sliding_window"] = nullptr;
    take("sliding_window", "sliding-window");
    const SortedJson& types = config_["layer_types"];
    if (!types.is_null() && (!types.is_array() || std::ssize(types) != own_.layers))
      refuse("layer_types", types, "a type for each layer");
    Shape full;
    for (Index layer = 0; layer < own_.layers; ++layer) {
      const bool is_full =
          types.is_null() ? config_["max_window_layers"] > layer : types[layer] == "full_attention";
      if (!types.is_null() && !is_full && (types[layer] != "sliding_attention" || own_.sliding_window == 0))
        refuse("layer_types", types[layer], "full_attention, or sliding_attention and use_sliding_window");
      if (is_full && own_.sliding_window > 0) full.push_back(layer + 1);
    }
    take("layer_types", "full-layers", full.empty() ? "none" : fmt::format("{}", fmt::join(full, ",")));
  }

  const std::string& source_;
  LlamaConfig own_;
  SortedJson config_;
};

/// In both forms, since an older reader would silently take a theta of 10,000.
SortedJson rope_settings(const LlamaConfig& own) {
  const RopeScaling& scaling = own.rope_scaling;
  SortedJson rope{{"rope_type", std::array{"default", "linear", "llama3"}.at(scaling.kind)}};
  if (scaling.kind != RopeScaling::none) rope["factor"] = scaling.factor;
  if (scaling.kind == RopeScaling::llama3) {
    rope.update({{"low_freq_factor", scaling.low_factor},
                 {"high_freq_factor", scaling.high_factor},
                 {"original_max_position_embeddings", std::llround(scaling.original_context)}});
  }
  SortedJson settings{{"rope_theta", own.rope_theta},
                      {"rope_scaling", scaling.kind == RopeScaling::none ? SortedJson() : rope}};
  rope["rope_theta"] = own.rope_theta;
  settings["rope_parameters"] = rope;
  return settings;
}

SortedJson window_settings(const LlamaConfig& own) {
  SortedJson settings{
      {"sliding_window", own.sliding_window > 0 ? SortedJson(own.sliding_window) : SortedJson()}};
  if (own.family == LlamaConfig::mistral) return settings;
  Index full_at_first = 0;
  for (Index layer = 0; layer < own.layers; ++layer) {
    settings["layer_types"].push_back(own.slides_in(layer) ? "sliding_attention" : "full_attention");
    full_at_first += full_at_first == layer && !own.slides_in(layer) ? 1 : 0;
  }
  settings.update({{"use_sliding_window", own.sliding_window > 0}, {"max_window_layers", full_at_first}});
  return settings;
}

}  // namespace

Settings read_llama_config(const std::string& json, const std::string& source) {
  return ConfigReader(SortedJson::parse(json), source).settings;
}

std::string write_llama_config(const ModelSpec& spec, const std::string& original) {
  const auto own = LlamaConfig::of(spec);
  SortedJson config = SortedJson::parse(original);
  config.erase("torch_dtype");
  config.update(
      {{"model_type", spec.model},
       {"architectures",
        {fmt::format("{}ForCausalLM", std::array{"Llama", "Mistral", "Qwen2", "Qwen3"}.at(own.family))}},
       {"dtype", "float32"},
       {"hidden_act", "silu"},
       {"num_hidden_layers", own.layers},
       {"hidden_size", own.width},
       {"num_attention_heads", own.heads},
       {"num_key_value_heads", own.key_heads()},
       {"head_dim", own.size_of_head()},
       {"intermediate_size", own.inner_width()},
       {"max_position_embeddings", own.longest_context()},
       {"vocab_size", own.vocabulary},
       {"rms_norm_eps", own.norm_epsilon},
       {"pad_token_id", own.pad_token < 0 ? SortedJson() : SortedJson(own.pad_token)},
       {"tie_word_embeddings", !own.separate_head}});
  if (own.family == LlamaConfig::llama || own.family == LlamaConfig::qwen3)
    config["attention_bias"] = own.attention_bias;
  config.update(own.family == LlamaConfig::llama ? SortedJson{{"mlp_bias", own.mlp_bias}}
                                                 : window_settings(own));
  config.update(rope_settings(own));
  return json_text<SortedJson>(config, 2) + '\n';
}

GgufModel describe_llama_in_gguf(const ModelSpec& spec) {
  const auto own = LlamaConfig::of(spec);
  const bool is_qwen = own.family == LlamaConfig::qwen2 || own.family == LlamaConfig::qwen3;
  if (is_qwen && (own.attention_bias || own.rope_scaling.kind == RopeScaling::llama3))
    throw bad_input("llama.cpp has no {} with {}. Export a Hugging Face folder.", spec.model,
                    own.attention_bias ? "attention_bias" : "llama3's RoPE scaling");
  if (own.family == LlamaConfig::qwen2 && own.heads * own.size_of_head() != own.width)
    throw bad_input(
        "llama.cpp has no qwen2 whose heads are not --width / --heads. Export a Hugging Face folder.");
  // llama.cpp gives these architectures no window. Within one, that makes no difference.
  const bool slides = own.sliding_window > 0 && std::ssize(own.full_layers) < own.layers;
  GgufModel model{
      .architecture = is_qwen ? spec.model : "llama",
      .settings = {{"context_length",
                    std::min(own.longest_context(), slides ? own.sliding_window : own.longest_context())},
                   {"embedding_length", own.width},
                   {"feed_forward_length", own.inner_width()},
                   {"block_count", own.layers},
                   {"vocab_size", own.vocabulary},
                   {"attention.head_count", own.heads},
                   {"attention.head_count_kv", own.key_heads()},
                   {"attention.key_length", own.size_of_head()},
                   {"attention.value_length", own.size_of_head()},
                   {"attention.layer_norm_rms_epsilon", static_cast<float>(own.norm_epsilon)},
                   {"rope.dimension_count", own.size_of_head()},
                   {"rope.freq_base", static_cast<float>(own.rope_theta)}},
      .renamings = {{"model.embed_tokens", "token_embd"},
                    {"model.norm", "output_norm"},
                    {"lm_head", "output"},
                    {"model.layers", "blk"},
                    {"input_layernorm", "attn_norm"},
                    {"post_attention_layernorm", "ffn_norm"},
                    {"self_attn.o_proj", "attn_output"},
                    {"self_attn.", "attn_"},
                    {"mlp.", "ffn_"},
                    {"_proj", ""}},
      .interleaved_head_size = is_qwen ? 0 : own.size_of_head()};
  if (own.rope_scaling.kind == RopeScaling::linear) {
    model.settings.insert({{"rope.scaling.type", std::string("linear")},
                           {"rope.scaling.factor", static_cast<float>(own.rope_scaling.factor)}});
  } else if (own.rope_scaling.kind == RopeScaling::llama3) {
    for (const float frequency : own.rope_frequencies())
      model.rope_divisors.push_back(own.rope_scaling.divisor_of(frequency));
  }
  return model;
}

}  // namespace codistill
