// Touvron et al., "LLaMA" (2023), with the grouped heads of Llama 2 and the window of Mistral. Values are
// [batch, context, width].
#include "codistill/models/llama.hpp"

#include "codistill/core/error.hpp"
#include "codistill/core/text.hpp"
#include "codistill/nn/ops.hpp"

namespace codistill {
namespace {

constexpr double kInitialStd = 0.02;

Value self_attention(const std::string& name, const Value& x, const Value& angles, const LlamaConfig& config,
                     Index layer) {
  const Index length = x.shape[0], size = config.size_of_head();
  const auto project = [&](const char* part, Index heads, bool is_normed) {
    Value y = linear(
        fmt::format("{}.{}_proj", name, part), x, heads * size,
        {.bias = config.attention_bias || config.family == LlamaConfig::qwen2, .std_dev = kInitialStd});
    if (!is_normed) return y;
    return reshape(rms_norm(fmt::format("{}.{}_norm", name, part), reshape(y, {length, heads, size}),
                            config.norm_epsilon),
                   y.shape);
  };
  const Value q = project("q", config.heads, config.family == LlamaConfig::qwen3);
  const Value k = project("k", config.key_heads(), config.family == LlamaConfig::qwen3);
  const Value v = project("v", config.key_heads(), false);
  const Value y = causal_attention(
      rotary_qkv(q, k, v, angles),
      {config.heads, config.key_heads(), config.slides_in(layer) ? config.sliding_window : 0});
  return linear(name + ".o_proj", y, config.width, {.bias = config.attention_bias, .std_dev = kInitialStd});
}

Value gated_mlp(const std::string& name, const Value& x, const LlamaConfig& config) {
  const LinearOptions options{.bias = config.mlp_bias, .std_dev = kInitialStd};
  const Value gate = linear(name + ".gate_proj", x, config.inner_width(), options);
  const Value up = linear(name + ".up_proj", x, config.inner_width(), options);
  return linear(name + ".down_proj", swiglu(gate, up), config.width, options);
}

Value decoder(Value x, const ModelSpec& spec) {
  const auto config = LlamaConfig::of(spec);
  std::vector<float> frequencies = config.rope_frequencies();
  for (float& frequency : frequencies) frequency /= config.rope_scaling.divisor_of(frequency);
  const Value angles = rotary_angles(x, frequencies);
  x = embedding("model.embed_tokens", x, config.vocabulary, config.width, kInitialStd, config.pad_token);
  for (Index layer = 0; layer < config.layers; ++layer) {
    const Graph::Block block(*x.graph);
    const std::string name = fmt::format("model.layers.{}", layer);
    x = x + self_attention(name + ".self_attn", rms_norm(name + ".input_layernorm", x, config.norm_epsilon),
                           angles, config, layer);
    x = x + gated_mlp(name + ".mlp", rms_norm(name + ".post_attention_layernorm", x, config.norm_epsilon),
                      config);
  }
  return linear(config.separate_head ? "lm_head" : "model.embed_tokens",
                rms_norm("model.norm", x, config.norm_epsilon), config.vocabulary,
                {.bias = false, .std_dev = kInitialStd});
}

std::string describe_decoder(const ModelSpec& spec) {
  const auto config = LlamaConfig::of(spec);
  return fmt::format("{} of {}, width {}, {}", spec.model, counted(config.layers, "layer"), config.width,
                     counted(config.heads, "head"));
}

void check_decoder(const ModelOptions& options) {
  const auto config = LlamaConfig::of(options);
  config.check(!config.head_size);
  if (config.heads % config.key_heads() != 0)
    throw bad_input("--kv-heads is {}, but must divide the {}.", config.key_heads(),
                    counted(config.heads, "head"));
  if (config.size_of_head() % 2 != 0)
    throw bad_input("a head would have {}, but RoPE turns them in pairs. Choose another --width or --heads.",
                    counted(config.size_of_head(), "value"));
}

/// The bare model's files lack the prefix.
std::string decoder_tensor_name(const std::string& stored) {
  if (stored.ends_with("lm_head.weight")) return "lm_head.weight";
  const std::size_t body = stored.rfind("model.");
  return body == std::string::npos ? "model." + stored : stored.substr(body);
}

template <LlamaConfig::Family Chosen>
Architecture family_architecture() {
  struct Config : LlamaConfig {
    Config() { family = Chosen; }
  };
  return {.name = LlamaConfig::kFamilies[Chosen],
          .forward = decoder,
          .describe = describe_decoder,
          .options = bind_config<Config>,
          .is_language_model = true,
          .unshaped_options = {"heads", "norm-epsilon", "rope-theta", "rope-scaling", "sliding-window",
                               "full-layers"},
          .fine_tuning_batch_size = 8,
          .check = check_decoder,
          .tensor_name = decoder_tensor_name,
          .tied_tensors = {{"lm_head.weight", "model.embed_tokens.weight"}},
          .hub_type = LlamaConfig::kFamilies[Chosen],
          .read_hub_config = read_llama_config,
          .write_hub_config = write_llama_config,
          .describe_in_gguf = describe_llama_in_gguf};
}

}  // namespace

std::vector<Architecture> llama_architectures() {
  return {family_architecture<LlamaConfig::llama>(), family_architecture<LlamaConfig::mistral>(),
          family_architecture<LlamaConfig::qwen2>(), family_architecture<LlamaConfig::qwen3>()};
}

}  // namespace codistill
