#include "codistill/nn/parameter.hpp"

#include <cmath>

#include "codistill/compute/layer_kernels.hpp"

namespace codistill {

Parameter::Initializer uniform_initializer(double fan_in) {
  return [bound = static_cast<float>(1 / std::sqrt(fan_in))](
             TypedSpan values, std::uint64_t seed, int stream) { fill_uniform(values, bound, seed, stream); };
}

Parameter::Initializer normal_initializer(double std_dev) {
  return [std_dev](TypedSpan values, std::uint64_t seed, int stream) {
    fill_normal(values, static_cast<float>(std_dev), seed, stream);
  };
}

Parameter::Initializer constant_initializer(float value) {
  return [value](TypedSpan values, std::uint64_t /*seed*/, int /*stream*/) { fill(values, value); };
}

Parameter constant_parameter(std::vector<float> values) {
  const Shape shape{std::ssize(values)};
  return {{"", shape}, Parameter::constant, {}, std::move(values)};
}

}  // namespace codistill
