#pragma once

#include <optional>

#include "codistill/compute/math_mode.hpp"
#include "codistill/compute/sample_layout.hpp"
#include "codistill/config/option.hpp"
#include "codistill/nn/graph.hpp"

namespace codistill {

struct Lora {
  bool operator==(const Lora&) const = default;

  Index rank;
  double alpha;
};

/// The options that choose an architecture and its sizes.
struct ModelOptions {
  std::string model = "mlp";  ///< Or an ONNX file.
  /// The architectures' own options, as they were given. Each reads those that it has into a struct of its
  /// own.
  Settings config = {};
  std::string freeze = {};  ///< Names, with commas between them.

  /// The text of one of the architecture's options, or of its default. Empty if it has none.
  std::string value(const std::string& option) const;
  Index size(const std::string& option) const { return std::stoll(value(option)); }
  std::vector<std::string> frozen_patterns() const;
  std::optional<Lora> lora() const;
};

/// Those that the chosen architecture does not use show no value, so configs and checkpoints leave them out.
Options options_of(ModelOptions& options);

/// Bad input if the settings have an option that the chosen architecture does not use.
void refuse_unused_options(const ModelOptions& options, const Settings& settings);

/// The passes that a run asks for.
struct BuildOptions {
  Precision precision = Precision::fp32;
  bool recompute = false;
  Index length = 0;  ///< Unless it is 0, a language model's samples have at most so many tokens.
};

/// All that is needed to build one team's graph. A checkpoint stores it.
struct ModelSpec : ModelOptions {
  Shape input_shape;  ///< Of one sample.
  Index outputs = 0;  ///< With 0, an ONNX graph keeps the shape that its output has.
  std::string layout =
      {};  ///< What the input's axes are, as in "CHW". Only for an architecture with channels.

  std::string graph = {};  ///< Of an ONNX file, as OnnxFile has it.
  Shape positions = {};    ///< Where each sample has a class at each of these, and as many sets of outputs.
  bool has_classes_last = false;    ///< It decides where its output has as many classes as positions.
  std::vector<RowPart> parts = {};  ///< Where each of an ONNX graph's several inputs lies in the flat input.
  /// Its one output is the logit of the second of two classes, and the graph gives a 0 for the first. Their
  /// cross-entropy is then the binary one.
  bool has_one_logit = false;

  SampleLayout sample_layout() const { return {input_shape, layout}; }
  Index classes() const { return has_one_logit ? 2 : outputs; }
  /// The model into which its adapters merge.
  ModelSpec without_lora() const;
  /// As the architecture writes it, before any pass.
  Graph build_plain() const;
  Graph build(BuildOptions options = {}) const;
};

/// A JSON list with an object for each spec.
std::string specs_to_json(std::vector<ModelSpec> specs);
/// `source` names the text in errors.
std::vector<ModelSpec> specs_from_json(const std::string& text, const std::string& source);

}  // namespace codistill
