#include <array>

#include "codistill/config/values.hpp"
#include "codistill/core/error.hpp"
#include "codistill/core/text.hpp"
#include "codistill/models/config.hpp"
#include "codistill/models/convolutional.hpp"

// He et al., "Deep Residual Learning for Image Recognition" (2016). Values are [batch, height, width,
// channels].
namespace codistill {
namespace {

enum class Stem { standard, small };

struct ResNetConfig {
  Stem stem = Stem::standard;

  Options options() {
    return {
        {"stem", Option::fixed, values::choice(stem, {"standard", "small"}),
         "For a ResNet: small begins with a 3x3 convolution of stride 1 and no pooling, for small images"}};
  }
};

Value conv_and_norm(const std::string& conv_name, const std::string& norm_name, const Value& x,
                    Index channels, Index kernel, Index stride) {
  return batch_norm(norm_name, conv(conv_name, x, channels, {kernel, stride, kernel / 2},
                                    {.bias = false, .kaiming_normal = true}));
}

Value relu(const Value& x) { return activation(x, Activation::relu); }

Value resnet_stem(const Value& x, bool is_small) {
  const Graph::Block block(*x.graph);
  const Value y = relu(conv_and_norm("conv1", "bn1", x, 64, is_small ? 3 : 7, is_small ? 1 : 2));
  return is_small ? y : max_pool(y, {.kernel = 3, .stride = 2, .padding = 1});
}

Value residual_block(const std::string& name, const Value& x, Index width, Index stride, bool is_bottleneck) {
  const Graph::Block block(*x.graph);
  int number = 0;
  const auto layer = [&](const Value& input, Index channels, Index kernel, Index own_stride) {
    ++number;
    return conv_and_norm(fmt::format("{}.conv{}", name, number), fmt::format("{}.bn{}", name, number), input,
                         channels, kernel, own_stride);
  };
  Value y = is_bottleneck ? relu(layer(x, width, 1, 1)) : x;
  y = relu(layer(y, width, 3, stride));
  y = is_bottleneck ? layer(y, 4 * width, 1, 1) : layer(y, width, 3, 1);
  if (stride == 1 && x.shape == y.shape) return relu(y + x);
  return relu(y +
              conv_and_norm(name + ".downsample.0", name + ".downsample.1", x, y.shape.back(), 1, stride));
}

Value resnet(Value x, const ModelSpec& spec, const std::array<int, 4>& blocks, bool is_bottleneck) {
  x = spatial_input(x, spec.sample_layout());
  if (x.shape.size() != 3) {
    throw bad_input("--model {} takes images, but a sample has the shape {} (--layout {}). {}", spec.model,
                    format_shape(spec.input_shape), spec.layout,
                    x.shape.size() == 2
                        ? "Give flat rows their shape with --input-shape, or use --model cnn for signals."
                        : "Use --model cnn for volumes.");
  }
  x = resnet_stem(x, config_of<ResNetConfig>(spec).stem == Stem::small);
  for (int stage = 0; stage < 4; ++stage) {
    for (int block = 0; block < blocks.at(stage); ++block)
      x = residual_block(fmt::format("layer{}.{}", stage + 1, block), x, 64 << stage,
                         stage > 0 && block == 0 ? 2 : 1, is_bottleneck);
  }
  return linear("fc", global_avg_pool(x), spec.outputs);
}

std::string describe_resnet(const ModelSpec& spec) {
  return spec.model + (config_of<ResNetConfig>(spec).stem == Stem::small ? " with the small stem" : "");
}

/// By its first and last weights, and the blocks of its third stage. Loading compares all the others.
template <Index Features, int Blocks>
bool recognize_resnet(const StoredModel& stored, ModelSpec& spec) {
  const Shape first = stored.shape_of("conv1.weight"), last = stored.shape_of("fc.weight");
  const auto has_block = [&](int block) {
    return !stored.shape_of(fmt::format("layer3.{}.conv1.weight", block)).empty();
  };
  if (!has_block(Blocks - 1) || has_block(Blocks)) return false;
  if (first.size() != 4 || last.size() != 2 || last[1] != Features) return false;
  spec.config["stem"] = {first[3] == 3 ? "small" : "standard"};
  spec.outputs = last[0];
  return true;
}

}  // namespace

Architecture resnet18_architecture() {
  const auto forward = [](Value x, const ModelSpec& spec) {
    return resnet(std::move(x), spec, {2, 2, 2, 2}, false);
  };
  return {.name = "resnet18",
          .forward = forward,
          .describe = describe_resnet,
          .options = bind_config<ResNetConfig>,
          .has_channels = true,
          .recognize = recognize_resnet<512, 2>,
          .hub_type = "resnet",
          .read_hub_config = read_resnet_config,
          .name_of_hub_tensor = name_of_resnet_tensor};
}

Architecture resnet50_architecture() {
  const auto forward = [](Value x, const ModelSpec& spec) {
    return resnet(std::move(x), spec, {3, 4, 6, 3}, true);
  };
  return {.name = "resnet50",
          .forward = forward,
          .describe = describe_resnet,
          .options = bind_config<ResNetConfig>,
          .has_channels = true,
          .recognize = recognize_resnet<2048, 6>,
          .name_of_hub_tensor = name_of_resnet_tensor};
}

}  // namespace codistill
