#pragma once

#include "codistill/models/architecture.hpp"
#include "codistill/onnx/onnx.hpp"

namespace codistill {

bool is_onnx_name(const std::string& url);

/// The user's own model: the graph of an ONNX file, fitted to the data's samples and labels.
Architecture onnx_architecture();

/// Where the model, whose outputs are not yet fitted to labels, has the classes for labels of this shape.
ClassAxis class_axis_for(const ModelSpec& spec, const Shape& labels);

}  // namespace codistill
