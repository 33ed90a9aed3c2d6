#pragma once

#include <functional>
#include <memory>

#include "codistill/nn/layout.hpp"
#include "codistill/nn/operator.hpp"

namespace codistill {

class Graph;

/// A tensor of a graph that is being built. Like all shapes in a graph, `shape` lacks the batch axis.
struct Value {
  Graph* graph;
  int id;
  Shape shape;
};

struct Parameter : TensorSpec {
  /// A buffer, such as a running mean, is copied, hashed and saved with the weights, but is not trained. A
  /// constant belongs to the graph, and has no name.
  enum Kind { weight, bias, buffer, constant };
  /// Must be a function of the seed and the stream alone.
  using Initializer = std::function<void(Floats values, std::uint64_t seed, int stream)>;

  Kind kind;
  Initializer initialize;
  std::vector<float> values = {};  ///< Of a constant.

  bool is_trained() const { return kind == weight || kind == bias; }
};

Parameter constant_parameter(std::vector<float> values);

/// Uniform in ±1 / √fan_in, as PyTorch starts linear layers and convolutions.
Parameter::Initializer uniform_initializer(double fan_in);
Parameter::Initializer normal_initializer(double std_dev);
Parameter::Initializer constant_initializer(float value);

/// A model's operators in the order of the forward pass, and its parameters. It holds no tensor's memory.
class Graph {
 public:
  /// A tensor by its id. Id 0 is the graph's input, and the last node writes the graph's output.
  struct Edge {
    int id;
    Shape shape;
  };

  struct Node {
    std::unique_ptr<Operator> op;
    std::vector<Edge> inputs;
    Edge output;
    std::vector<int> parameters;  ///< Numbers among parameters(). Constants have negative ones.
  };

  /// Records what `forward` does to an input of this shape. Each node must lead to the value that it returns.
  Graph(Shape input_shape, const std::function<Value(Value)>& forward);

  /// For a `forward` that cannot know which of its values are read: drops the nodes and parameters that do
  /// not lead to this one.
  void keep_only(const Value& output);

  /// Merges each node into the one before it, where that can do its work and nothing else reads the tensor
  /// between them.
  void fuse();

  /// For the functions of nn/ops.hpp. A parameter whose name the graph has already is shared.
  Value add(std::unique_ptr<Operator> op, const std::vector<Value>& inputs, Shape output_shape,
            const std::vector<Parameter>& parameters = {});
  /// Keeps the random numbers of one operator apart from those of the others.
  int new_random_stream() { return random_streams_++; }

  const std::vector<Node>& nodes() const { return nodes_; }
  const std::vector<Parameter>& parameters() const { return parameters_; }
  /// The values of all constants, and where one of them lies in those.
  const std::vector<float>& constants() const { return constants_; }
  Range range_of_constant(int number) const { return constant_ranges_[~number]; }
  std::vector<float> constant(int number) const;
  bool is_trained(int number) const { return number >= 0 && parameters_[number].is_trained(); }
  /// Those of all its operators together.
  BatchNeeds batch_needs() const;
  Index workspace_size(Index batch, bool is_training) const;
  int value_count() const { return values_; }
  /// Values in one sample's input and output.
  Index input_size() const { return element_count(input_shape_); }
  Index output_size() const { return element_count(output_shape_); }
  const Shape& input_shape() const { return input_shape_; }
  const Shape& output_shape() const { return output_shape_; }

 private:
  void count_elements(const Shape& shape);
  std::vector<int> count_readers() const;

  Shape input_shape_, output_shape_;
  std::vector<Node> nodes_;
  std::vector<Parameter> parameters_;
  std::vector<float> constants_;
  std::vector<Range> constant_ranges_;
  int values_ = 1;
  int random_streams_ = 0;
  double elements_ = 0;
};

}  // namespace codistill
