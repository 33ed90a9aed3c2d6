#include "codistill/models/gpt2.hpp"

#include <cmath>

#include "codistill/core/error.hpp"
#include "codistill/core/text.hpp"
#include "codistill/nn/ops.hpp"

// Radford et al., "Language Models are Unsupervised Multitask Learners" (2019). Values are [batch, context,
// width].
namespace codistill {
namespace {

constexpr double kStd = 0.02;  ///< Of the initial weights.
constexpr const char* kBody = "transformer.";

Value transformer_block(const std::string& name, Value x, const Gpt2Config& config) {
  const Graph::Block block(*x.graph);
  const LinearOptions inner{.transposed = true, .std_dev = kStd};
  // Smaller, so that the residual stream's variance does not grow with the depth.
  const LinearOptions outer{.transposed = true, .std_dev = kStd / std::sqrt(2 * config.layers)};
  Value y = linear(name + ".attn.c_attn", layer_norm(name + ".ln_1", x), 3 * config.width, inner);
  y = causal_attention(y, config.heads, config.attention_dropout.value_or(config.dropout));
  x = x + dropout(linear(name + ".attn.c_proj", y, config.width, outer), config.dropout);
  y = linear(name + ".mlp.c_fc", layer_norm(name + ".ln_2", x), 4 * config.width, inner);
  y = activation(y, Activation::gelu_tanh);
  return x + dropout(linear(name + ".mlp.c_proj", y, config.width, outer), config.dropout);
}

Value gpt2(Value x, const ModelSpec& spec) {
  const auto config = config_of<Gpt2Config>(spec);
  x = embedding("transformer.wte", x, config.vocabulary, config.width, kStd);
  x = add_position_embedding("transformer.wpe", x, config.longest_context(), kStd);
  x = dropout(x, config.embedding_dropout.value_or(config.dropout));
  for (Index layer = 0; layer < config.layers; ++layer)
    x = transformer_block(fmt::format("transformer.h.{}", layer), x, config);
  // The head is tied to the embedding.
  return linear("transformer.wte", layer_norm("transformer.ln_f", x), config.vocabulary, {.bias = false});
}

std::string describe_gpt2(const ModelSpec& spec) {
  const auto config = config_of<Gpt2Config>(spec);
  return fmt::format("gpt2 of {}, width {}, {}", counted(config.layers, "layer"), config.width,
                     counted(config.heads, "head"));
}

void check_gpt2(const ModelOptions& options) { config_of<Gpt2Config>(options).check(true); }

/// Files of the hub lack the prefix, and safetensors keeps either one of two tied tensors.
std::string gpt2_tensor_name(const std::string& stored) {
  if (stored.ends_with("lm_head.weight")) return "transformer.wte.weight";
  const std::size_t body = stored.find(kBody);
  return body == std::string::npos ? kBody + stored : stored.substr(body);
}

}  // namespace

Architecture gpt2_architecture() {
  return {.name = "gpt2",
          .forward = gpt2,
          .describe = describe_gpt2,
          .options = bind_config<Gpt2Config>,
          .is_language_model = true,
          .unshaped_options = {"heads"},
          .has_transposed_weights = true,
          .check = check_gpt2,
          .tensor_name = gpt2_tensor_name,
          .tied_tensors = {{"lm_head.weight", "transformer.wte.weight"}},
          .hub_type = "gpt2",
          .read_hub_config = read_gpt2_config,
          .write_hub_config = write_gpt2_config,
          .describe_in_gguf = describe_gpt2_in_gguf};
}

}  // namespace codistill
