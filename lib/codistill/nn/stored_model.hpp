#pragma once

#include <algorithm>
#include <map>

#include "codistill/nn/parameter.hpp"

namespace codistill {

/// What a file of weights tells of their model.
struct StoredModel {
  /// Empty for a name that it lacks.
  Shape shape_of(const std::string& name) const {
    const auto found = std::ranges::find(tensors, name, &TensorSpec::name);
    return found == tensors.end() ? Shape() : found->shape;
  }

  std::string source;  ///< For messages.
  std::vector<TensorSpec> tensors;
  std::map<std::string, std::string> metadata;
};

struct ConstantTensor {
  Shape shape;
  std::vector<float> values;
};

}  // namespace codistill
