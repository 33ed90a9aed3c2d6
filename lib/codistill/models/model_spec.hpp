#pragma once

#include <optional>

#include "codistill/compute/sample_layout.hpp"
#include "codistill/config/option.hpp"
#include "codistill/nn/graph.hpp"

namespace codistill {

enum class NormKind { batch, group, none };
enum class Stem { standard, small };

/// The options that choose an architecture and its sizes.
struct ModelOptions {
  std::string model = "mlp";  ///< Or an ONNX file.
  Shape hidden{256};
  Activation activation = Activation::relu;
  double dropout = 0;
  Shape channels{32, 64};
  Index kernel = 3;
  NormKind norm = NormKind::batch;
  Stem stem = Stem::standard;
  Index layers = 4, width = 128, heads = 4, context = 128, vocabulary = 256;
  std::optional<Index> max_context;
  std::optional<double> attention_dropout, embedding_dropout;  ///< Without them, `dropout` serves.

  std::string freeze;  ///< Names, with commas between them.

  Index longest_context() const { return max_context.value_or(context); }
};

/// Those that the chosen architecture does not use show no value, so configs and checkpoints leave them out.
Options options_of(ModelOptions& options);

/// Bad input if the settings have an option that the chosen architecture does not use.
void refuse_unused_options(ModelOptions options, const Settings& settings);

/// All that is needed to build one team's graph. A checkpoint stores it.
struct ModelSpec : ModelOptions {
  Shape input_shape;  ///< Of one sample.
  Index outputs = 0;  ///< With 0, an ONNX graph keeps the shape that its output has.
  std::string layout =
      {};  ///< What the input's axes are, as in "CHW". Only for an architecture with channels.

  std::string graph = {};  ///< Of an ONNX file, as OnnxFile has it.
  Shape positions = {};    ///< Where each sample has a class at each of these, and as many sets of outputs.

  SampleLayout sample_layout() const { return {input_shape, layout}; }
  /// With its operators fused.
  Graph build() const;
  Graph build_unfused() const;
};

/// A JSON list with an object for each spec.
std::string specs_to_json(std::vector<ModelSpec> specs);
/// `source` names the text in errors.
std::vector<ModelSpec> specs_from_json(const std::string& text, const std::string& source);

}  // namespace codistill
