#pragma once

#include "codistill/compute/sample_layout.hpp"
#include "codistill/core/warning.hpp"
#include "codistill/nn/onnx_builder.hpp"
#include "codistill/nn/stored_model.hpp"
#include "codistill/storage/location.hpp"

// Reading, importing and writing ONNX files, with the ONNX library's protobuf classes. In a build without
// that, no_onnx.cpp takes the place of this folder's other files.
namespace codistill {

struct OnnxFile {
  /// A serialised ModelProto that has the nodes and the constants, but of each weight only its name and
  /// shape.
  std::string graph;
  StoredModel weights;
  /// Some elements of a weight, in row-major order.
  std::function<std::vector<float>(const std::string& name, Range elements)> read;
  Warnings warnings;                ///< For whoever trains it.
  std::vector<std::string> unsure;  ///< Weights that may have been buffers of the module.
  bool has_norms_in_evaluation = false;
  bool scales_bytes = false;  ///< Its only input takes values from 0 to 255, which it scales itself.
};

/// A damaged file is bad input, and so is one with operators that we lack. The error lists them all.
OnnxFile read_onnx(const Location& file);

/// The graph of a loss, from outputs and targets. All of its tensors are constants.
std::string read_onnx_loss(const Location& file);

/// What a graph asks of its samples.
struct OnnxInput {
  std::string name;
  Shape shape;                ///< Without the batch. A free axis is 0.
  bool has_channels = false;  ///< It goes to a convolution as it is, so its first axis is the channels.
  Index index_limit = 0;      ///< Unless it is 0, the input is whole numbers below this, such as tokens.
  bool scales_bytes = false;  ///< As in OnnxFile, but only by constants.
};
std::vector<OnnxInput> inputs_of_onnx(const std::string& graph);

/// "softmax" or "sigmoid", if giving_logits() takes that off. Otherwise it is empty.
std::string final_activation_of_onnx(const std::string& graph);

/// The graph without a final softmax or sigmoid, for a classification, which applies its own. One that cannot
/// be taken out is bad input, whose message has the file's `name`.
std::string giving_logits(const std::string& graph, const std::string& name);

/// Where the outputs of its last layer lie in a sample's output of this rank. `none` if that is unclear.
ClassAxis class_axis_of_onnx(const std::string& graph, Index rank);

/// A weight's name in the file, from that in the graph and in checkpoints.
std::string decoded_name(const std::string& name);

/// The constants that are buffers of the module, and so belong into its state_dict.
std::map<std::string, ConstantTensor> buffers_of_onnx(const std::string& graph);

struct OnnxImport {
  struct Input {
    Value value;
    Shape shape;                     ///< Without the batch, and without free axes.
    bool has_channels_last = false;  ///< The value has that shape's first axis last.
  };

  std::vector<Input> inputs;
  std::vector<std::string> frozen = {};  ///< Weights that are not trained, or modules that hold them.
  /// Whether the output's first axis should come last, given the shape that it has.
  std::function<bool(const Shape&)> wants_channels_last = {};
  bool is_loss = false;
};

/// Adds the graph's nodes behind the inputs, and returns its output.
Value import_onnx(const std::string& graph, const OnnxImport& options);

/// The ONNX operators that are imported, each with whether it takes only constants.
std::map<std::string, bool> onnx_operators();

/// In our own exports, these tensors lie just inside the normalisation and the softmax. Of several inputs,
/// each has a slash and its name behind the first.
constexpr const char* kOnnxModelInput = "model_input";
constexpr const char* kOnnxModelOutput = "model_output";

struct OnnxExport {
  std::vector<InputSpec> inputs;  ///< Their shapes lack the batch, which is free. An integer one is int64.
  TensorSpec output;
  std::vector<OnnxBuilder::Node> nodes;
  std::map<std::string, OnnxBuilder::Constant> constants;
  std::vector<TensorSpec> weights;
  std::function<std::vector<float>(const TensorSpec&)> read;
  std::map<std::string, std::string> metadata;
  Shape model_input = {};  ///< The shape of that tensor, if there is one.
};

/// The bytes of the file.
std::string serialize_onnx(const OnnxExport& model);

}  // namespace codistill
