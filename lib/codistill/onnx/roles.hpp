#pragma once

#include <map>

#include "codistill/core/warning.hpp"
#include "codistill/onnx/tensor_data.hpp"

namespace codistill::importing {

/// ONNX does not say which initializers are trained. This decides it, from what PyTorch's newer exporter
/// records, or else from how each is used and named.
struct Roles {
  /// The model's nodes are in order, and all lead to its output.
  explicit Roles(const proto::ModelProto& model);

  std::map<std::string, std::string> by_name;  ///< kWeightRole, kStatisticRole, kBufferRole, or empty.
  bool has_norms_in_evaluation = false;
  Warnings warnings;
  std::vector<std::string> unsure;
};

}  // namespace codistill::importing
