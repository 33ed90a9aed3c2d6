#include <fmt/ranges.h>

#include "codistill/core/error.hpp"
#include "codistill/core/text.hpp"
#include "codistill/models/mlp.hpp"

namespace codistill {
namespace {

constexpr const char* kDigits = "0123456789";

/// "net.10.2." has the numbers 10 and 2.
std::vector<std::uint64_t> numbers_in(const std::string& name) {
  std::vector<std::uint64_t> numbers;
  for (std::size_t start = 0, end = 0; (start = name.find_first_of(kDigits, end)) != std::string::npos;) {
    end = name.find_first_not_of(kDigits, start);
    numbers.push_back(parse_number<std::uint64_t>(name.substr(start, end - start)).value_or(0));
  }
  return numbers;
}

std::string before_numbers(const std::string& name) { return name.substr(0, name.find_first_of(kDigits)); }

Error not_an_mlp(const std::string& source, const std::string& fault) {
  return bad_input(
      "{} {}. Only the weights and biases of fully connected layers can be read into an MLP. For another "
      "model, pass --model.",
      source, fault);
}

}  // namespace

std::vector<LinearLayer> linear_layers(const std::vector<TensorSpec>& stored, const std::string& source) {
  std::map<std::string, LinearLayer> by_name;
  for (const TensorSpec& tensor : stored) {
    const std::string layer = tensor.name.substr(0, tensor.name.rfind('.') + 1);
    if (tensor.name == layer + "weight" && tensor.shape.size() == 2) {
      by_name[layer].weight = tensor;
    } else if (tensor.name == layer + "bias" && tensor.shape.size() == 1) {
      by_name[layer].bias = tensor;
    } else {
      throw not_an_mlp(source,
                       fmt::format("holds {} of shape {}", excerpt(tensor.name), format_shape(tensor.shape)));
    }
  }
  if (by_name.empty()) throw not_an_mlp(source, "holds no tensor");

  const std::string stem = before_numbers(by_name.begin()->first);
  std::map<std::vector<std::uint64_t>, LinearLayer> in_order;
  for (const auto& [name, layer] : by_name) {
    if (layer.weight.shape.empty() || (layer.bias && layer.bias->shape[0] != layer.weight.shape[0])) {
      throw not_an_mlp(source, fmt::format("has no weight that fits {}", excerpt(layer.bias->name)));
    }
    if (before_numbers(name) != stem || !in_order.emplace(numbers_in(name), layer).second) {
      throw bad_input(
          "{} does not say whether {} or {} comes first. Number the layers: 0.weight, 1.weight, ...", source,
          excerpt(by_name.begin()->second.weight.name), excerpt(layer.weight.name));
    }
  }
  std::vector<LinearLayer> layers;
  for (const auto& [numbers, layer] : in_order) {
    if (!layers.empty() && layers.back().weight.shape[0] != layer.weight.shape[1]) {
      throw not_an_mlp(
          source, fmt::format("holds {} of shape {}, which cannot follow {} of shape {}",
                              excerpt(layer.weight.name), format_shape(layer.weight.shape),
                              excerpt(layers.back().weight.name), format_shape(layers.back().weight.shape)));
    }
    layers.push_back(layer);
  }
  return layers;
}

TensorNames match_mlp_tensors(const std::vector<TensorSpec>& stored, const ModelSpec& spec,
                              const std::string& source) {
  const std::vector<LinearLayer> layers = linear_layers(stored, source);
  Shape theirs{layers.front().weight.shape[1]};
  TensorNames names;
  for (std::size_t i = 0; i < layers.size(); ++i) {
    theirs.push_back(layers[i].weight.shape[0]);
    names[fmt::format("layers.{}.weight", i)] = layers[i].weight.name;
    if (layers[i].bias) names[fmt::format("layers.{}.bias", i)] = layers[i].bias->name;
  }
  const Shape ours = mlp_widths(spec);
  // Another number of outputs is left to the caller, which may start the last layer afresh.
  if (std::equal(theirs.begin(), theirs.end() - 1, ours.begin(), ours.end() - 1)) return names;
  const std::string hidden = fmt::format("{}", fmt::join(theirs.begin() + 1, theirs.end() - 1, ","));
  throw bad_input("{} holds a model of the widths {}, but this run's are {}. {}", source,
                  format_shape(theirs), format_shape(ours),
                  theirs.front() == ours.front()
                      ? fmt::format("Pass --hidden {}.", hidden.empty() ? "none" : hidden)
                      : "The first must be the data's features.");
}

}  // namespace codistill
