#include <fmt/core.h>

#include <cmath>
#include <numbers>

#include "codistill/config/values.hpp"
#include "codistill/core/text.hpp"
#include "codistill/models/llama.hpp"

namespace codistill {
namespace {

RopeScaling parse_rope_scaling(const std::string& text) {
  const std::vector<std::string> parts = split(lower_case(text), ':');
  std::vector<double> numbers;
  for (const std::string& item : parts.size() == 2 ? values::items_of(parts[1]) : std::vector<std::string>())
    numbers.push_back(parse_number<double>(item).value_or(0));
  if (std::ranges::all_of(numbers, [](double number) { return number > 0 && number < 1e9; })) {
    if (parts == std::vector<std::string>{"none"}) return {};
    if (numbers.size() == 1 && parts[0] == "linear") return {RopeScaling::linear, numbers[0]};
    if (numbers.size() == 4 && parts[0] == "llama3" && numbers[1] < numbers[2])
      return {RopeScaling::llama3, numbers[0], numbers[1], numbers[2], numbers[3]};
  }
  throw std::invalid_argument(
      "none, linear:FACTOR or llama3:FACTOR,LOW,HIGH,CONTEXT, with numbers above 0 and LOW below HIGH");
}

std::string format_rope_scaling(const RopeScaling& scaling) {
  if (scaling.kind != RopeScaling::llama3)
    return scaling.kind == RopeScaling::none ? "none" : fmt::format("linear:{}", scaling.factor);
  return fmt::format("llama3:{},{},{},{}", scaling.factor, scaling.low_factor, scaling.high_factor,
                     scaling.original_context);
}

}  // namespace

// llama3 keeps the frequencies that turn often within the original context, scales those that do not, and
// blends the two in between.
float RopeScaling::divisor_of(float frequency) const {
  if (kind != llama3) return static_cast<float>(factor);
  const double turns = original_context * frequency / (2 * std::numbers::pi);
  const double kept = std::clamp((turns - low_factor) / (high_factor - low_factor), 0.0, 1.0);
  return static_cast<float>(1 / (kept + (1 - kept) / factor));
}

LlamaConfig LlamaConfig::of(const ModelOptions& given) {
  LlamaConfig config;
  config.family = static_cast<Family>(std::ranges::find(kFamilies, given.model) - kFamilies.begin());
  read_settings(given.config, config.options());
  return config;
}

// In float32, as the models were trained: at a late position, a frequency's last bit shows.
std::vector<float> LlamaConfig::rope_frequencies() const {
  std::vector<float> frequencies;
  for (Index i = 0; i < size_of_head(); i += 2)
    frequencies.push_back(1 / std::pow(static_cast<float>(rope_theta),
                                       static_cast<float>(i) / static_cast<float>(size_of_head())));
  return frequencies;
}

Options LlamaConfig::options() {
  using namespace values;
  const OptionValue scaling{
      .form = OptionValue::Form::text,
      .placeholder = "KIND",
      .read = [this](const std::string& text) { rope_scaling = parse_rope_scaling(text); },
      .show = [this] { return std::vector{format_rope_scaling(rope_scaling)}; }};
  Options own{
      {"kv-heads", Option::fixed, integer(kv_heads, "N", 1, kLargestModelSize),
       "For the Llama families: the heads of keys and values, which must divide --heads", "--heads"},
      {"mlp-width", Option::fixed, integer(mlp_width, "N", 1, kLargestModelSize),
       "For the Llama families: the size of the gated layers", "8/3 of --width, rounded up to 32"},
      {"head-size", Option::fixed, integer(head_size, "N", 2, 4096),
       "For the Llama families: the size of a head", "--width / --heads"},
      {"separate-head", Option::fixed, flag(separate_head),
       "For the Llama families: do not tie the head to the embedding"},
      {"norm-epsilon", Option::fixed, real(norm_epsilon, "E", kPositive),
       "For the Llama families: RMSNorm's epsilon"},
      {"rope-theta", Option::fixed, real(rope_theta, "T", kPositive),
       "For the Llama families: the base of RoPE's frequencies"},
      {"rope-scaling", Option::fixed, scaling,
       "For the Llama families: none, linear:FACTOR or llama3:FACTOR,LOW,HIGH,CONTEXT"},
      {"pad-token", Option::fixed, integer(pad_token, "ID", -1, kLargestModelSize),
       "For the Llama families: the token whose embedding gets no gradient from look-ups; -1 is none"}};
  if (family == llama || family == qwen3)
    own.push_back(
        {"attention-bias", Option::fixed, flag(attention_bias), "For llama and qwen3: biases in attention"});
  if (family == llama)
    own.push_back({"mlp-bias", Option::fixed, flag(mlp_bias), "For llama: biases in the gated layers"});
  if (family != llama)
    own.push_back({"sliding-window", Option::fixed, integer(sliding_window, "N", 0),
                   "For mistral, qwen2 and qwen3: the tokens that a position sees; 0 is all"});
  if (family == qwen2 || family == qwen3) {
    own.push_back({"full-layers", Option::fixed, widths(full_layers),
                   "For qwen2 and qwen3: the layers without that window, counted from 1"});
    own.back().value.placeholder = "LAYERS";
  }
  return joined({LanguageModelConfig::options(), own});
}

}  // namespace codistill
