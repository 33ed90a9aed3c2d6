#include <fmt/ranges.h>

#include <array>
#include <numeric>

#include "codistill/config/values.hpp"
#include "codistill/core/error.hpp"
#include "codistill/core/text.hpp"
#include "codistill/models/convolutional.hpp"
#include "codistill/models/mlp.hpp"

namespace codistill {
namespace {

enum class NormKind { batch, group, none };

/// The base class is for its head.
struct CnnConfig : MlpConfig {
  Shape channels{32, 64};
  Index kernel = 3;
  NormKind norm = NormKind::batch;

  Options options() {
    const Options own{{"channels", Option::fixed, values::extents(channels, "COUNTS", "32,64"),
                       "For cnn: the channels of each convolution; each is followed by max pooling by 2"},
                      {"kernel", Option::fixed, values::integer(kernel, "N", 1, 1000),
                       "For cnn: the size of the convolutions along each axis"},
                      {"norm", Option::fixed, values::choice(norm, {"batch", "group", "none"}),
                       "For cnn: the normalisation after each convolution"}};
    return joined({MlpConfig::options(), own});
  }
};

Error too_small(const ModelSpec& spec, const CnnConfig& config, std::size_t blocks) {
  return bad_input(
      "a sample of the shape {} (--layout {}) is too small for {} by 2, one for each of --channels {}. {}",
      format_shape(spec.input_shape), spec.layout, counted(std::ssize(config.channels), "pooling"),
      fmt::join(config.channels, ","),
      fmt::format(
          "{}If {}, say so with --layout.",
          blocks > 0
              ? fmt::format("Give --channels at most {}. ", counted(static_cast<Index>(blocks), "number"))
              : "",
          spec.layout == "HW" ? "it is a signal with channels (CL or LC)" : "another axis is the channels"));
}

Value cnn(Value x, const ModelSpec& spec) {
  const auto config = config_of<CnnConfig>(spec);
  x = spatial_input(x, spec.sample_layout());
  for (std::size_t i = 0; i < config.channels.size(); ++i) {
    const Graph::Block block(*x.graph);
    const Index channels = config.channels[i];
    x = conv(fmt::format("convs.{}", i), x, channels, {.kernel = config.kernel, .padding = config.kernel / 2},
             {.bias = config.norm == NormKind::none});
    if (config.norm == NormKind::batch) x = batch_norm(fmt::format("norms.{}", i), x);
    if (config.norm == NormKind::group) x = group_norm(fmt::format("norms.{}", i), x, std::gcd(8, channels));
    if (*std::min_element(x.shape.begin(), x.shape.end() - 1) < 2) throw too_small(spec, config, i);
    x = max_pool(activation(x, config.activation),
                 {.kernel = 2, .stride = 2});  // [batch, *spatial / 2, channels]
  }
  return mlp(to_channels_first(x), spec);
}

std::string describe_cnn(const ModelSpec& spec) {
  const auto config = config_of<CnnConfig>(spec);
  return fmt::format(
      "cnn of {} channels, kernel {}, {} norm, {}", fmt::join(config.channels, "-"), config.kernel,
      std::array{"batch", "group", "no"}.at(static_cast<std::size_t>(config.norm)),
      config.hidden.empty() ? "no hidden layer" : fmt::format("hidden {}", fmt::join(config.hidden, "-")));
}

}  // namespace

Architecture cnn_architecture() {
  return {.name = "cnn",
          .forward = cnn,
          .describe = describe_cnn,
          .options = bind_config<CnnConfig>,
          .has_channels = true,
          .without_batch_norm = "--norm group",
          .warnings = mlp_warnings};
}

}  // namespace codistill
