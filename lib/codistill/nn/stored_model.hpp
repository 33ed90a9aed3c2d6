#pragma once

#include <algorithm>
#include <map>

#include "codistill/nn/parameter.hpp"

namespace codistill {

/// Tensors in a file's order, which are also found by name.
class TensorList {
 public:
  void push_back(TensorSpec tensor) {
    numbers_.emplace(tensor.name, all_.size());
    all_.push_back(std::move(tensor));
  }
  const std::vector<TensorSpec>& all() const { return all_; }
  auto begin() const { return all_.begin(); }
  auto end() const { return all_.end(); }
  /// Empty for a name that it lacks.
  Shape shape_of(const std::string& name) const {
    return numbers_.contains(name) ? all_[numbers_.at(name)].shape : Shape();
  }

 private:
  std::vector<TensorSpec> all_;
  std::map<std::string, std::size_t> numbers_;
};

/// What a file of weights tells of their model.
struct StoredModel {
  Shape shape_of(const std::string& name) const { return tensors.shape_of(name); }

  std::string source;  ///< For messages.
  TensorList tensors;
  std::map<std::string, std::string> metadata;
};

struct ConstantTensor {
  Shape shape;
  std::vector<float> values;
};

}  // namespace codistill
