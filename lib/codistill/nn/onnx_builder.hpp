#pragma once

#include <map>
#include <variant>

#include "codistill/compute/window.hpp"
#include "codistill/nn/graph.hpp"

namespace codistill {

/// A graph as the nodes of ONNX's opset 17, without the file format. A tensor is known by its name, and has
/// the batch as its first axis. Each operator adds its nodes in Operator::to_onnx.
class OnnxBuilder {
 public:
  static constexpr Index kOpset = 17;
  using Name = std::string;
  using Attributes = std::map<std::string, std::variant<Index, float, Shape>>;
  struct Node {
    std::string type;
    std::vector<Name> inputs;
    Attributes attributes;
    Name output;
  };
  struct Constant {
    Shape shape;
    std::variant<std::vector<float>, Shape> values;
  };

  /// Adds the nodes of a graph of one input on which no pass has run, and returns its output. Parameters keep
  /// their names.
  Name add_graph(const Graph& graph, const Name& input);
  /// For an input or an output. It gets underscores while a parameter has the name.
  static Name free_name(const Graph& graph, Name name);
  /// Those that lead to a tensor, in order.
  std::vector<Node> nodes_for(const Name& output) const;
  const std::map<Name, Constant>& constants() const { return constants_; }

  // The tensors of the node whose operator is being asked.
  Name input(int number = 0);
  const Shape& input_shape(int number = 0) const { return node_->inputs[number].shape; }
  int input_count() const { return static_cast<int>(node_->inputs.size()); }
  const Shape& output_shape() const { return node_->output.shape; }
  Name parameter(int number, const Shape& shape);

  Name add(const std::string& type, const std::vector<Name>& inputs, const Attributes& attributes = {});
  /// For an operator whose inputs have one rank or are scalars. It moves transposes behind itself, so that
  /// those between two convolutions cancel.
  Name elementwise(const std::string& type, const std::vector<Name>& inputs,
                   const Attributes& attributes = {});
  Name rename(const Name& x, const Name& name);
  Name integers(const Shape& values);
  Name floats(std::vector<float> values, const Shape& shape);
  Name scalar(float value) { return floats({value}, {}); }

  // These take shapes and axes without the batch.
  Name reshape(const Name& x, const Shape& from, const Shape& to);
  Name permute(const Name& x, const Shape& order);
  Name channels_first(const Name& x, Index rank);
  Name channels_last(const Name& x, Index rank);

  /// A convolution or a pooling of the input, whose output has so many channels. With `is_transposed` the
  /// input lies on the window's outputs.
  Name sliding(const std::string& type, const Window& window, Index channels, std::vector<Name> parameters,
               Attributes attributes, bool is_transposed = false);
  /// The axes of a window that do something, and at least as many as the input has.
  std::vector<WindowAxis> axes_of(const Window& window) const;

 private:
  const Node* transpose_behind(const Name& x) const;
  Name new_name(const std::string& stem);

  const Graph* graph_ = nullptr;
  const Graph::Node* node_ = nullptr;
  std::map<int, std::pair<Name, Shape>> values_;  ///< By value id.
  std::vector<Node> nodes_;
  std::map<Name, std::size_t> writers_;
  std::map<Name, Constant> constants_;
};

}  // namespace codistill
