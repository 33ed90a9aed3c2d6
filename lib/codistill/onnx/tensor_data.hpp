#pragma once

#include <onnx/onnx_pb.h>

#include "codistill/onnx/onnx_tensor.hpp"

namespace codistill::importing {

namespace proto = ONNX_NAMESPACE;

// In OnnxFile::graph, an initializer's doc_string says what it is. Any other is a constant without a name.
constexpr const char* kWeightRole = "weight";
constexpr const char* kStatisticRole = "running statistic";
constexpr const char* kBufferRole = "buffer";

Shape shape_of(const proto::TensorProto& tensor);
/// Bad input for a type that we do not read.
OnnxTensor::Type type_of(Index data_type);
Index bytes_of_values(const proto::TensorProto& tensor);
/// Its values must lie in the message.
OnnxTensor constant_of(const proto::TensorProto& tensor);

/// Of OnnxFile::graph, which may come from a damaged file.
proto::ModelProto parse_graph(const std::string& graph);

/// A checkpoint stores a weight under its name, where a slash would make a folder. decoded_name() undoes it.
std::string encoded_name(const std::string& name);

}  // namespace codistill::importing
