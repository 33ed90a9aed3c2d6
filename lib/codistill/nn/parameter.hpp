#pragma once

#include <functional>
#include <string>
#include <vector>

#include "codistill/core/tensor.hpp"

namespace codistill {

struct TensorSpec {
  std::string name;
  Shape shape;

  bool operator==(const TensorSpec&) const = default;
};

struct Parameter : TensorSpec {
  enum Role {
    trained,
    frozen,     ///< It is saved with the others, but never changes.
    statistic,  ///< Such as a running mean: the forward pass changes it, and a merge averages it.
    frozen_statistic,
    base,     ///< Frozen below LoRA's adapters. It stays in its own file, and is neither saved nor sent.
    constant  ///< It belongs to the graph, and has no name.
  };
  /// Must be a function of the seed and the stream alone.
  using Initializer = std::function<void(TypedSpan values, std::uint64_t seed, int stream)>;

  Role role;
  Initializer initialize;
  std::vector<float> values = {};  ///< Of a constant.
  bool is_variance = false;        ///< A statistic that must never fall below 0.
  DType dtype = DType::float32;    ///< In which the operators read it.

  bool is_trained() const { return role == trained; }
  bool is_frozen() const { return role == frozen || role == frozen_statistic || role == base; }
  /// Whether it is frozen, and yet the run's own to save and to send.
  bool is_saved_frozen() const { return is_frozen() && role != base; }
  void freeze() {
    if (role != base) role = role == statistic ? frozen_statistic : frozen;
  }
};

Parameter constant_parameter(std::vector<float> values);

/// Uniform in ±1 / √fan_in, as PyTorch starts linear layers and convolutions.
Parameter::Initializer uniform_initializer(double fan_in);
Parameter::Initializer normal_initializer(double std_dev);
Parameter::Initializer constant_initializer(float value);

}  // namespace codistill
