#pragma once

#include "codistill/models/architecture.hpp"
#include "codistill/onnx/onnx.hpp"

namespace codistill {

bool is_onnx_name(const std::string& url);

/// The user's own model: the graph of an ONNX file, fitted to the data's samples and labels.
Architecture onnx_architecture();

/// For a model whose outputs are not yet fitted to labels.
LabelAxes label_axes_for(const ModelSpec& spec, const Shape& labels);

/// The layout in which one of its inputs takes samples of a shape. It has no axes unless that has channels.
SampleLayout layout_for_input(const std::string& model, const OnnxInput& input, const Shape& found);

/// The shape that a graph takes, with its free axes filled in from the data's, if the two fit. Axes of 1 do
/// not matter, and flat rows fit any shape of their size.
std::optional<Shape> fitted_shape(Shape wanted, const Shape& found);
/// "[3, any, any]"
std::string format_free_shape(const Shape& shape);

}  // namespace codistill
