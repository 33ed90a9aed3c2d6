#pragma once

#include <map>

#include "codistill/onnx/tensor_data.hpp"
#include "codistill/storage/location.hpp"

namespace codistill::importing {

/// Reads tensors' bytes, from the model or from a data file beside it.
class TensorBytes {
 public:
  explicit TensorBytes(Location model) : model_(std::move(model)) {}

  /// It checks that the whole tensor is there.
  std::string read(const proto::TensorProto& tensor, Range bytes);
  /// Afterwards its values lie in the message, and are known to fit its shape.
  void take_in(proto::TensorProto& tensor);

 private:
  InputFile& open(const std::string& name);

  Location model_;
  std::map<std::string, std::unique_ptr<InputFile>> files_;
  Index constant_bytes_ = 0;
};

}  // namespace codistill::importing
