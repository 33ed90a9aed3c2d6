#include "codistill/core/error.hpp"
#include "codistill/core/json.hpp"
#include "codistill/core/text.hpp"
#include "codistill/models/convolutional.hpp"

// The ResNets of transformers, which are torchvision's under other names.
namespace codistill {

Settings read_resnet_config(const std::string& json, const std::string& source) {
  const SortedJson config = SortedJson::parse(json);
  const bool is_basic = config.value("layer_type", SortedJson()) == "basic";
  // Where a key is absent, transformers takes ResNet-50's value.
  const SortedJson of_resnet50{{"depths", {3, 4, 6, 3}},
                               {"hidden_sizes", {256, 512, 1024, 2048}},
                               {"layer_type", "bottleneck"},
                               {"embedding_size", 64},
                               {"hidden_act", "relu"},
                               {"downsample_in_first_stage", false},
                               {"downsample_in_bottleneck", false}};
  SortedJson computed = of_resnet50;
  if (is_basic)
    computed.update(
        {{"depths", {2, 2, 2, 2}}, {"hidden_sizes", {64, 128, 256, 512}}, {"layer_type", "basic"}});
  const std::string model = is_basic ? "resnet18" : "resnet50";
  for (const auto& [key, value] : computed.items()) {
    const SortedJson found = config.value(key, of_resnet50[key]);
    if (found == value) continue;
    throw bad_input(
        "{} sets {} to {}, but codistill's {} has {}. Export the model to ONNX, and give that file.", source,
        key, json_text<SortedJson>(found), model, value.dump());
  }
  return {{"model", {model}}};
}

std::string name_of_resnet_tensor(const std::string& stored) {
  std::vector<std::string> parts = split(stored, '.');
  if (parts.front() == "resnet") parts.erase(parts.begin());
  const auto next = [&](std::size_t part) { return parse_number<Index>(parts[part]).value_or(-1) + 1; };
  if (parts.size() == 3 && parts[0] == "classifier") return "fc." + parts.back();
  const bool is_convolution = parts.size() > 1 && parts[parts.size() - 2] == "convolution";
  const char* kind = is_convolution ? "conv" : "bn";
  if (parts.size() == 4 && parts[0] == "embedder") return fmt::format("{}1.{}", kind, parts.back());
  // encoder.stages.0.layers.1.shortcut.convolution.weight, or with layer.2 in place of shortcut.
  if (parts.size() < 8 || parts[0] != "encoder") return stored;
  const std::string block = fmt::format("layer{}.{}", next(2), parts[4]);
  if (parts[5] == "shortcut")
    return fmt::format("{}.downsample.{}.{}", block, is_convolution ? 0 : 1, parts.back());
  return fmt::format("{}.{}{}.{}", block, kind, next(6), parts.back());
}

}  // namespace codistill
